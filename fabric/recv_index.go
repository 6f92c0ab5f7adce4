package fabric

import "github.com/weft-rdma/weft/internal/base/list"

// A key is what receives and messages are matched by. It has no padding, so it hashes as plain memory.
type key struct {
	tag   uint64
	space uint64
	peer  Addr // in a receive, zero is anyone
}

// admits reports whether a receive with key k, which ignores those bits of a tag, takes a message with key m.
func (k *key) admits(m *key, ignore uint64) bool {
	return k.space == m.space && (k.tag^m.tag)&^ignore == 0 && (k.peer == Addr{} || k.peer == m.peer)
}

func (k key) fromAnyone() key { return key{tag: k.tag, space: k.space} }

// buckets holds a list for each key. The list that was last added to stays out
// of the map, so a program that uses one key at a time never hashes.
type buckets[T any] struct {
	recentKey key
	recent    *list.List[T]
	others    map[key]*list.List[T]
	spare     spares[list.List[T]]
}

// front returns the oldest node with key k, or nil.
func (b *buckets[T]) front(k key) *list.Node[T] {
	l := b.recent
	if k != b.recentKey {
		if len(b.others) == 0 {
			return nil
		}
		l = b.others[k]
	}
	if l == nil {
		return nil
	}
	return l.Front()
}

func (b *buckets[T]) add(k key, n *list.Node[T]) {
	if k != b.recentKey || b.recent == nil {
		b.turnTo(k)
	}
	b.recent.Push(n)
}

func (b *buckets[T]) turnTo(k key) {
	switch {
	case b.recent == nil:
	case b.recent.Len() == 0:
		b.spare.put(b.recent)
	case b.others == nil:
		b.others = map[key]*list.List[T]{b.recentKey: b.recent}
	default:
		b.others[b.recentKey] = b.recent
	}
	if b.recentKey, b.recent = k, b.others[k]; b.recent == nil {
		b.recent = b.spare.take()
	} else {
		delete(b.others, k)
	}
}

func (b *buckets[T]) remove(k key, n *list.Node[T]) {
	l := n.List()
	if n.Remove(); l != b.recent && l.Len() == 0 {
		delete(b.others, k)
		b.spare.put(l)
	}
}

// receives are those that wait for a message. Those that ignore no bit of a tag
// are found in constant time; the others are searched in order.
type receives struct {
	exact      buckets[*operation]
	masked     list.List[*operation]
	count      int
	directed   int // how many name their peer
	lastSerial uint64
}

func (r *receives) add(o *operation) {
	r.lastSerial++
	r.count++
	if o.serial = r.lastSerial; o.peer != (Addr{}) {
		r.directed++
	}
	if o.ignore == 0 {
		r.exact.add(o.key, &o.inMatcher)
	} else {
		r.masked.Push(&o.inMatcher)
	}
}

func (r *receives) remove(o *operation) {
	if r.count--; o.peer != (Addr{}) {
		r.directed--
	}
	if o.ignore == 0 {
		r.exact.remove(o.key, &o.inMatcher)
	} else {
		o.inMatcher.Remove()
	}
}

// oldest returns the oldest receive that takes a message with key k, or nil.
func (r *receives) oldest(k *key) (found *operation) {
	if n := r.exact.front(k.fromAnyone()); n != nil {
		found = n.Value
	}
	if r.directed > 0 {
		if n := r.exact.front(*k); n != nil && (found == nil || n.Value.serial < found.serial) {
			found = n.Value
		}
	}
	for n := r.masked.Front(); n != nil && (found == nil || n.Value.serial < found.serial); n = n.Next() {
		if n.Value.admits(k, n.Value.ignore) {
			return n.Value
		}
	}
	return found
}

// arrivals are the messages that wait for a receive.
type arrivals struct {
	all    list.List[*message]
	byTag  buckets[*message]
	byPeer buckets[*message] // and tag
}

func (a *arrivals) add(m *message) {
	m.inAll.Value, m.inTag.Value, m.inPeer.Value = m, m, m
	a.all.Push(&m.inAll)
	if a.byTag.add(m.fromAnyone(), &m.inTag); m.peer != (Addr{}) {
		a.byPeer.add(m.key, &m.inPeer)
	}
}

func (a *arrivals) remove(m *message) {
	m.inAll.Remove()
	if a.byTag.remove(m.fromAnyone(), &m.inTag); m.peer != (Addr{}) {
		a.byPeer.remove(m.key, &m.inPeer)
	}
}

// oldest returns the oldest message that a receive with key k takes, or nil.
func (a *arrivals) oldest(k *key, ignore uint64) *message {
	n := a.all.Front()
	switch {
	case n == nil:
	case ignore != 0:
		for n != nil && !k.admits(&n.Value.key, ignore) {
			n = n.Next()
		}
	case k.peer == Addr{}:
		n = a.byTag.front(*k)
	default:
		n = a.byPeer.front(*k)
	}
	if n == nil {
		return nil
	}
	return n.Value
}
