// Package list is a doubly linked list whose items bring their own nodes, so
// that nothing allocates and an item can be in several lists at once.
package list

// A List is empty when zero, and must not be copied once it has nodes.
type List[T any] struct {
	front, back *Node[T]
	size        int
}

// A Node is an item's place in at most one List.
type Node[T any] struct {
	Value      T
	prev, next *Node[T]
	list       *List[T]
}

// Len returns the number of nodes.
func (l *List[T]) Len() int { return l.size }

// Front returns the oldest node, or nil.
func (l *List[T]) Front() *Node[T] { return l.front }

// Back returns the newest node, or nil.
func (l *List[T]) Back() *Node[T] { return l.back }

// Values returns a copy of the values, oldest first, for a caller that changes the list as it goes.
func (l *List[T]) Values() []T {
	values := make([]T, 0, l.size)
	for n := l.front; n != nil; n = n.next {
		values = append(values, n.Value)
	}
	return values
}

// Push adds n, which is in no list, at the back.
func (l *List[T]) Push(n *Node[T]) {
	if n.list, n.prev = l, l.back; l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.size++
}

// InsertBefore adds n, which is in no list, before next, or at the back if that is nil.
func (l *List[T]) InsertBefore(n, next *Node[T]) {
	if next == nil {
		l.Push(n)
		return
	}
	if n.list, n.prev, n.next = l, next.prev, next; next.prev == nil {
		l.front = n
	} else {
		next.prev.next = n
	}
	next.prev = n
	l.size++
}

// Next returns the next newer node, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// Prev returns the next older node, or nil.
func (n *Node[T]) Prev() *Node[T] { return n.prev }

// List returns the list that n is in, or nil.
func (n *Node[T]) List() *List[T] { return n.list }

// Remove takes n out of its list, if it is in one.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	l.size--
	n.prev, n.next, n.list = nil, nil, nil
}
