// Package shared lets a whole process use one value for each local device, which
// is opened for its first user and closed after its last.
package shared

import (
	"context"
	"sync"

	"github.com/weft-rdma/weft/internal/host/address"
)

// A Table holds values by the URL of their device. The zero Table is empty.
type Table[V comparable] struct {
	mu    sync.Mutex
	byURL map[string]V
	loans map[V]*loan
}

// An Exclusive is a value that may have to be opened anew for each Borrow.
type Exclusive interface{ IsExclusive() bool }

type loan struct {
	url   string
	users int
}

// Borrow adds a user to the value for url, which open makes if there is none.
func (t *Table[V]) Borrow(url string, open func(url string) (V, error)) (V, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.byURL[url]
	if !ok {
		var err error
		if value, err = open(url); err != nil {
			return value, err
		}
		if t.byURL == nil {
			t.byURL, t.loans = map[string]V{}, map[V]*loan{}
		}
		t.loans[value] = &loan{url: url}
		if sole, ok := any(value).(Exclusive); !ok || !sole.IsExclusive() {
			t.byURL[url] = value
		}
	}
	t.loans[value].users++
	return value, nil
}

// Retain adds a user to a borrowed value. It returns false if the last has left already.
func (t *Table[V]) Retain(value V) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.loans[value]
	if l != nil {
		l.users++
	}
	return l != nil
}

// Return undoes one Borrow or Retain. If that was the last user the table
// forgets the value, and the caller closes it.
func (t *Table[V]) Return(value V) (last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.loans[value]
	if l.users--; l.users > 0 {
		return false
	}
	delete(t.loans, value)
	delete(t.byURL, l.url)
	return true
}

// ListeningDevice returns the URL of the device that a listener at u needs, in
// the form that verbs.Route gives to a dialer.
func ListeningDevice(ctx context.Context, u address.URL) (string, error) {
	addrs, err := u.Lookup(ctx)
	if err != nil {
		return "", err
	}
	return address.FormatHost(u.Kind(), addrs[0]), nil
}
