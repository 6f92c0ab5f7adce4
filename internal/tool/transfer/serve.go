package transfer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/base/clock"
)

// MaxSenders is how many senders are served at once. Others wait for their turn.
const MaxSenders = 16

// A Receiver stores what senders send in one folder. Set its fields before serving.
type Receiver struct {
	// Overwrite lets files and links replace those that exist, and gives folders
	// that exist the sender's permissions and times.
	Overwrite bool
	// Progress, if set, is called for each sender, from that sender's goroutine.
	Progress Progress

	top *folder
}

// A Result is what came of one peer's visit.
type Result struct {
	Peer    string // its URL
	Summary Summary
	Time    time.Duration
	Err     error
}

// NewReceiver opens dir, which it makes if need be, and checks that files can be made there.
func NewReceiver(dir string) (*Receiver, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, pathError(dir, err)
	}
	top, err := openFolder(os.OpenRoot(dir))
	if err != nil {
		return nil, pathError(dir, err)
	}
	probe, err := top.newDraft()
	if err != nil {
		top.close()
		return nil, fmt.Errorf("cannot write in %w", pathError(dir, err))
	}
	probe.discard()
	return &Receiver{top: top}, nil
}

// Close releases the folder.
func (r *Receiver) Close() { r.top.close() }

// ServeOne serves the first sender, and closes the listener as soon as it has
// one. It reports the peers that it turns away until then.
func (r *Receiver) ServeOne(ctx context.Context, listener *fabric.Listener, refused func(Result)) (Result, error) {
	request, h, err := nextSender(ctx, listener, refused)
	if err != nil {
		return Result{}, err
	}
	return r.serve(ctx, listener, request, h, func() { listener.Close() }), nil
}

// Serve serves senders until ctx ends, which is no error. It calls report for
// each peer, one call at a time.
func (r *Receiver) Serve(ctx context.Context, listener *fabric.Listener, report func(Result)) error {
	var reporting sync.Mutex
	reportInTurn := func(result Result) {
		reporting.Lock()
		defer reporting.Unlock()
		report(result)
	}
	var running sync.WaitGroup
	defer running.Wait()
	places := make(chan struct{}, MaxSenders)
	for {
		request, h, err := nextSender(ctx, listener, reportInTurn)
		if err != nil {
			if ctx.Err() != nil {
				err = nil
			}
			return err
		}
		select {
		case places <- struct{}{}:
			running.Go(func() {
				defer func() { <-places }()
				reportInTurn(r.serve(ctx, listener, request, h, func() {}))
			})
		default:
			refuse(request, refusedBusy, "")
		}
	}
}

// nextSender waits for a peer that speaks our protocol.
func nextSender(ctx context.Context, listener *fabric.Listener, refused func(Result)) (*fabric.Request, hello, error) {
	for {
		request, err := listener.Next(ctx)
		if err != nil {
			return nil, hello{}, err
		}
		h, err := parseHello(request.Data())
		switch {
		case err != nil:
			refuse(request, refusedForGood, "this is 'weft recv'")
		case h.oldest > version || h.newest < version:
			refuse(request, refusedForGood, fmt.Sprintf("it speaks only version %d of the protocol", version))
			err = fmt.Errorf("%w: the sender speaks versions %d to %d of the protocol, and this weft only %d",
				errors.ErrUnsupported, h.oldest, h.newest, version)
		default:
			return request, h, nil
		}
		refused(Result{Peer: request.RemoteURL(), Err: err})
	}
}

func refuse(request *fabric.Request, code byte, reason string) {
	_ = request.Reject(encodeRefusal(code, reason)) // fails only if the peer has gone
}

// serve takes one sender's files, and calls accepted once the listener is no longer needed.
func (r *Receiver) serve(ctx context.Context, listener *fabric.Listener, request *fabric.Request, h hello, accepted func()) Result {
	start, result := clock.Now(), Result{Peer: request.RemoteURL()}
	// In a domain of its own, a sender's key opens no other sender's ring.
	domain, err := fabric.NewDomain(listener.Domain().Device())
	var stream *ringReader
	if err == nil {
		defer domain.Close()
		stream, err = accept(ctx, domain, request)
	}
	if err != nil {
		refuse(request, refusedForGood, err.Error())
		result.Err = err
		return result
	}
	accepted()
	result.Summary, result.Err = unpack(stream, r.top, r.Overwrite, meter{report: r.Progress, total: h.total})
	result.Time = clock.Now().Sub(start)
	if result.Err == nil {
		stream.session.part([]byte{messageDone}, deadTime)
	}
	stream.session.close(result.Err)
	return result
}

func accept(ctx context.Context, domain *fabric.Domain, request *fabric.Request) (*ringReader, error) {
	ring, err := domain.Alloc(ringSlots*slotSize, fabric.RemoteWrite)
	if err != nil {
		return nil, err
	}
	offer := welcome{ringSlots, ring.Remote()}
	endpoint, err := domain.NewEndpoint(fabric.Config{Protocol: fabric.Extended, Data: offer.encode(), Timeout: deadTime})
	if err != nil {
		return nil, err
	}
	if err := request.Accept(endpoint); err != nil {
		return nil, err
	}
	return &ringReader{session: startSession(ctx, endpoint, "sender", ringSlots), memory: ring.Bytes()}, nil
}
