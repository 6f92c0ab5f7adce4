package ibv

import (
	"fmt"

	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/device/ibv/rdma"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// keyByte is the part of a window's key that changes with each bind.
const keyByte = 0xFF

func nextKey(key uint32, step int) uint32 { return key&^keyByte | (key+uint32(step))&keyByte }

type window struct {
	object
	domain *domain
	mw     *rdma.MW
	kind   driver.WindowType
	region *region // that the latest bind which is done names, or nil

	postedBuffer []byte
	postedKey    uint32
}

func (m *domain) NewWindow(kind driver.WindowType) (driver.Window, error) {
	m.device.Lock()
	defer m.device.Unlock()
	if err := m.check("domain"); err != nil {
		return nil, err
	}
	w := &window{object: object{device: m.device}, domain: m, kind: kind}
	if err := w.allocate(); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *window) allocate() (err error) {
	m := w.domain
	if w.mw, err = m.pd.NewMW([...]int{driver.QueuePairWindow: rdma.Window2, driver.DomainWindow: rdma.Window1}[w.kind]); err != nil {
		return m.device.refused("make a memory window", err)
	}
	w.postedBuffer, w.postedKey = nil, w.mw.RKey
	m.windows[w.postedKey&^keyByte] = w
	m.users++
	return nil
}

func (w *window) Renew() error {
	w.device.Lock()
	defer w.device.Unlock()
	if err := w.check("window"); err != nil {
		return err
	}
	if w.region == nil { // the end of its bind would be taken for that of a later one
		return driver.ErrBusy
	}
	if err := w.release(); err != nil {
		return err
	}
	err := w.allocate()
	w.closed = err != nil
	return err
}

func (w *window) Target() ([]byte, uint32) {
	w.device.Lock()
	defer w.device.Unlock()
	return w.postedBuffer, w.postedKey
}

// queueBind adds a bind to the send queue.
func (q *queuePair) queueBind(r *driver.SendRequest) (err error) {
	w, ok := r.Window.(*window)
	if !ok || w.domain != q.domain {
		return fmt.Errorf("%w: the window belongs to another domain", driver.ErrInvalid)
	}
	var to *region
	if len(r.Buffer) > 0 {
		to, err = q.domain.find(r.Buffer, soft.BindRights(r.Access))
	} else {
		err = q.domain.openVoid()
	}
	if err != nil {
		return err
	}
	w.postedBuffer, w.postedKey = r.Buffer, nextKey(w.postedKey, 1)
	s := q.newSend(r)
	s.window, s.bound, s.wr.MW, s.wr.WindowKey = w, to, w.mw, w.postedKey
	if to != nil {
		to.users++
		s.wr.Bind = rdma.BindInfo{MR: to.mr, Addr: interval.Address(r.Buffer), Length: uint64(len(r.Buffer)), Access: q.device.rights(r.Access)}
	} else {
		s.wr.Bind.MR = q.domain.void.mr
	}
	return nil
}

// moveTo notes that the window, which may be nil, is now bound to a region or to none.
func (w *window) moveTo(to *region) {
	if w == nil {
		return
	}
	if w.region != nil {
		w.region.users--
	}
	if w.region = nil; to != nil && !w.closed {
		w.region = to
		to.users++
	}
}

// invalidated notes that a key is no longer bound.
func (m *domain) invalidated(key uint32) { m.windows[key&^keyByte].moveTo(nil) }

func (w *window) Close() error { return w.close("", w.release) }

func (w *window) release() error {
	if err := w.mw.Close(); err != nil && w.device.lost == nil {
		return w.device.refused("release a window", err)
	}
	w.device.janitor.retry()
	w.moveTo(nil)
	delete(w.domain.windows, w.postedKey&^keyByte)
	w.domain.users--
	return nil
}
