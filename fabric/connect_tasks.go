package fabric

import (
	"context"
	"sync"

	"github.com/weft-rdma/weft/verbs"
)

// tasks are the goroutines with which an endpoint or listener makes connections.
type tasks struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	running   sync.WaitGroup
	listeners []*verbs.Listener
}

func (t *tasks) start() { t.ctx, t.cancel = context.WithCancelCause(context.Background()) }

// serve calls handle with each request of l, until the tasks stop or the device closes.
func (t *tasks) serve(l *verbs.Listener, handle func(*verbs.Request)) {
	t.listeners = append(t.listeners, l)
	t.running.Go(func() {
		for {
			request, err := l.Next(context.Background())
			if err != nil {
				t.cancel(err)
				return
			}
			handle(request)
		}
	})
}

// stop ends the tasks and waits for them. The caller does not hold the domain's lock.
func (t *tasks) stop() {
	if t.cancel != nil {
		t.cancel(ErrClosed)
	}
	for _, l := range t.listeners {
		l.Close()
	}
	t.running.Wait()
}
