package ibv

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A janitor frees things in order. It does so at once, except behind a task that
// may block: the kernel does not give up a dial on iWARP, and until that ends it
// keeps the queue pair and all that this depends on.
type janitor struct {
	mu   sync.Mutex
	last chan struct{} // closed when the latest task is done, or nil

	busy []func() error // what the adapter would not free yet; only tasks use it
}

// free is do for a release that the adapter may refuse: a queue pair's
// while a window is bound through it, and so that of its lanes and its shared queue.
func (j *janitor) free(release func() error) {
	j.do(func() {
		if !frees(release) {
			j.busy = append(j.busy, release)
		}
	})
}

// retry tries again what was refused.
func (j *janitor) retry() {
	if j.isIdle() { // as do, which would allocate for each window that is renewed
		j.sweep()
	} else {
		j.start(j.sweep)
	}
}

func (j *janitor) sweep() { j.busy = slices.DeleteFunc(j.busy, frees) }

func frees(release func() error) bool { return !errors.Is(release(), syscall.EBUSY) }

// do runs task now or, if others are under way, after them.
func (j *janitor) do(task func()) {
	if j.isIdle() {
		task()
	} else {
		j.start(task)
	}
}

func (j *janitor) isIdle() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.last == nil
}

// start is do for a task that may block.
func (j *janitor) start(task func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	before, done := j.last, make(chan struct{})
	j.last = done
	go func() {
		if before != nil {
			<-before
		}
		task()
		close(done)
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.last == done {
			j.last = nil
		}
	}()
}

// wait waits for the tasks so far, but not for longer than patience.
func (j *janitor) wait(patience time.Duration) {
	done := make(chan struct{})
	j.do(func() { close(done) })
	select {
	case <-done:
	case <-time.After(patience):
	}
}
