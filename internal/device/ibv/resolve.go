package ibv

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/worker"
)

// Linux answers every resolution with one Q_Key, whatever the queue pair has. So
// the true one is noted, behind a marker, in the last bytes of the answer's data.
const (
	answerRoom  = 136
	keyMarker   = "QKey"
	keyNoteSize = len(keyMarker) + 4
)

// The statuses of a refusal to resolve (IBTA 12.11.2.1).
const (
	noSuchService = 1
	serviceDenied = 2
)

// A resolution is a Resolve under way.
type resolution struct {
	device  *device
	id      *rdma.ID
	remote  netip.AddrPort
	data    []byte
	service *driver.Service
	err     error
	ended   worker.Signal
}

func (d *device) Resolve(ctx context.Context, addr netip.AddrPort, data []byte) (_ driver.Service, err error) {
	d.Lock()
	defer d.Unlock()
	r := &resolution{device: d, remote: addr, data: data}
	if r.id, err = d.seek(rdma.SpaceUDP, addr, r); err != nil {
		return driver.Service{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, driver.DefaultConnectTimeout, unanswered(driver.DefaultConnectTimeout))
	defer cancel()
	if err := d.Block(ctx, &r.ended, func() bool { return r.id == nil }); err != nil {
		r.abort(err)
	}
	if r.err != nil {
		return driver.Service{}, r.err
	}
	return *r.service, nil
}

func (r *resolution) handle(e *rdma.Event) {
	d := r.device
	routed, err := d.found(e)
	switch {
	case routed:
		if err = r.id.Connect(rdma.ConnParam{}, r.data); err != nil {
			err = d.noRoute(err)
		}
	case e.Kind == rdma.Established:
		r.service = &driver.Service{Addr: r.id.Remote().Addr(), QueuePair: e.UD.QP}
		r.service.Data, r.service.QKey = takeKeyNote(e.Data, e.UD.QKey)
		if s := r.service; d.infiniBand {
			s.Addr, s.LID, s.SL, s.PKey = r.id.RemoteGID(), e.UD.Path.DLID, e.UD.Path.SL, r.id.PKey()
		}
		r.abort(nil)
	case e.Kind != rdma.Unreachable:
	case e.Status == noSuchService:
		err = soft.NoListener(r.remote)
	case e.Status == serviceDenied:
		err = &driver.Rejection{Data: e.Data}
	default:
		err = fmt.Errorf("%w: it did not answer, or could not (status %d)", driver.ErrUnreachable, e.Status)
	}
	if err != nil {
		r.abort(err)
	}
}

func (r *resolution) abort(cause error) {
	r.device.drop(r.id)
	r.id, r.err = nil, cause
	r.ended.Raise()
}

func withKeyNote(data []byte, qkey uint32) []byte {
	padded := make([]byte, answerRoom-keyNoteSize, answerRoom)
	copy(padded, data)
	return binary.BigEndian.AppendUint32(append(padded, keyMarker...), qkey)
}

// takeKeyNote undoes withKeyNote. The answer of another program has no note, and the Q_Key that it says.
func takeKeyNote(answer []byte, said uint32) (data []byte, qkey uint32) {
	const at = answerRoom - keyNoteSize
	if len(answer) != answerRoom || !bytes.HasPrefix(answer[at:], []byte(keyMarker)) {
		return answer, said
	}
	return answer[:at], binary.BigEndian.Uint32(answer[at+len(keyMarker):])
}

func (r *request) Answer(qp driver.QueuePair, data []byte) error {
	r.device.Lock()
	defer r.device.Unlock()
	q := qp.(*queuePair)
	if err := cmp.Or(r.err, q.check("queue pair")); err != nil {
		return err
	}
	r.settle(soft.ErrAnswered)
	defer r.device.drop(r.id)
	if err := r.id.Accept(rdma.ConnParam{QP: q.Number()}, withKeyNote(data, q.attributes.QKey)); err != nil {
		return r.device.refused("send the answer", err)
	}
	return nil
}
