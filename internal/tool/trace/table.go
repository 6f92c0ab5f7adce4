package trace

import "container/list"

// A table holds at most maxConnections values, and forgets the one unused for longest.
type table[K comparable, V any] struct {
	story  *story
	finish func(V) // called with each value that is forgotten
	places map[K]*list.Element
	order  list.List
}

type row[K, V any] struct {
	key   K
	value V
}

func newTable[K comparable, V any](s *story, finish func(V)) *table[K, V] {
	return &table[K, V]{story: s, finish: finish, places: map[K]*list.Element{}}
}

func (t *table[K, V]) get(key K) (value V) {
	if place := t.places[key]; place != nil {
		t.order.MoveToBack(place)
		value = place.Value.(row[K, V]).value
	}
	return value
}

func (t *table[K, V]) put(key K, value V) {
	if t.forget(key); len(t.places) == maxConnections {
		t.story.note("idle connections forgotten, to make room for others")
		t.forgetOldest()
	}
	t.places[key] = t.order.PushBack(row[K, V]{key, value})
}

func (t *table[K, V]) forget(key K) {
	if place := t.places[key]; place != nil {
		delete(t.places, key)
		t.finish(t.order.Remove(place).(row[K, V]).value)
	}
}

func (t *table[K, V]) forgetOldest() { t.forget(t.order.Front().Value.(row[K, V]).key) }

func (t *table[K, V]) clear() {
	for len(t.places) > 0 {
		t.forgetOldest()
	}
}
