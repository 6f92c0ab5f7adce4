package ping

import (
	"context"
	"io"
	"slices"

	"github.com/weft-rdma/weft/verbs"
)

// connConfig asks for the one read each way that rping offers.
var connConfig = verbs.ConnConfig{MaxReads: 1, MaxInboundReads: 1}

// An endpoint is what both ends need: a queue pair that always has a receive posted.
type endpoint struct {
	domain *verbs.Domain
	queue  *verbs.CompletionQueue
	qp     *verbs.QueuePair
	inbox  []byte
	owned  []io.Closer
}

// open leaves what it made for close, even if it fails.
func (e *endpoint) open(device *verbs.Device) (err error) {
	if e.domain, err = device.NewDomain(); err != nil {
		return err
	}
	e.own(e.domain)
	if e.queue, err = device.NewCompletionQueue(verbs.CompletionQueueConfig{}); err != nil {
		return err
	}
	e.own(e.queue)
	inbox, err := e.alloc(messageSize, verbs.LocalWrite)
	if err != nil {
		return err
	}
	e.inbox = inbox.Bytes()
	if e.qp, err = e.domain.NewQueuePair(verbs.QueuePairConfig{SendQueue: e.queue}); err != nil {
		return err
	}
	e.own(e.qp)
	return e.qp.PostRecv(verbs.RecvRequest{Buffer: e.inbox})
}

func (e *endpoint) own(object io.Closer) { e.owned = append(e.owned, object) }

func (e *endpoint) alloc(size int, access verbs.Access) (*verbs.Region, error) {
	region, err := e.domain.Alloc(size, access)
	if err == nil {
		e.own(region)
	}
	return region, err
}

func (e *endpoint) close() {
	for _, object := range slices.Backward(e.owned) {
		object.Close()
	}
}

// send does not wait: the peer's answer shows that the message arrived.
func (e *endpoint) send(id uint64, remote verbs.Remote) error {
	message := appendMessage(make([]byte, 0, messageSize), remote)
	return e.qp.PostSend(verbs.SendRequest{ID: id, Flags: verbs.Inline, Buffer: message})
}

func (e *endpoint) receive(ctx context.Context) (verbs.Remote, error) {
	completion, err := e.await(ctx, verbs.OpRecv, 0)
	if err != nil {
		return verbs.Remote{}, err
	}
	remote, err := parseMessage(e.inbox[:completion.Len])
	if err != nil {
		return remote, err
	}
	return remote, e.qp.PostRecv(verbs.RecvRequest{Buffer: e.inbox})
}

// await waits for one request, passing over the sends that succeed before it.
func (e *endpoint) await(ctx context.Context, op verbs.Op, id uint64) (verbs.Completion, error) {
	for {
		completion, err := e.queue.Wait(ctx)
		switch {
		case err != nil:
			return completion, err
		case completion.Err != nil || completion.Op == op && completion.ID == id:
			return completion, completion.Err
		case completion.Op != verbs.OpSend:
			return completion, errOutOfTurn
		}
	}
}
