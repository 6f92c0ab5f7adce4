package fabric

import (
	"bytes"
	"context"
	"errors"

	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// A Listener waits for connections: libfabric's passive endpoint.
type Listener struct {
	domain *Domain
	config Config
	inner  *verbs.Listener
}

// Listen listens at url, which names an address of the domain's device or a
// wildcard. The config is that of the endpoints that [Listener.Accept] makes.
func (d *Domain) Listen(url string, config Config) (*Listener, error) {
	if err := config.complete(d); err != nil {
		return nil, err
	}
	if err := d.retain(); err != nil {
		return nil, err
	}
	inner, err := d.device.Listen(url, verbs.ListenConfig{})
	if err != nil {
		return nil, errors.Join(err, d.giveBack())
	}
	config.Data = bytes.Clone(config.Data)
	l := &Listener{d, config, inner}
	d.loop.Lock()
	d.listeners[l] = struct{}{}
	closed := d.closed
	d.loop.Unlock()
	if closed {
		return nil, errors.Join(errDomainClosed, l.Close())
	}
	return l, nil
}

// URL returns the address that is listened on, with the port that was picked.
func (l *Listener) URL() string { return l.inner.URL() }

// Domain returns the listener's domain.
func (l *Listener) Domain() *Domain { return l.domain }

// Accept waits for a connection, and returns its endpoint. It passes over
// dialers that have given up, or that lack the protocol which it insists on.
func (l *Listener) Accept(ctx context.Context) (*Endpoint, error) {
	for {
		request, err := l.Next(ctx)
		if err != nil {
			return nil, err
		}
		e, err := l.domain.NewEndpoint(l.config)
		if err != nil {
			_ = request.Reject(nil) // the error at hand says more
			return nil, err
		}
		if err = request.Accept(e); err == nil {
			return e, nil
		}
		e.Close()
		if !errors.Is(err, ErrDisconnected) && !errors.Is(err, errNotExtended) {
			return nil, err
		}
	}
}

// Next waits for a request, which the caller must accept or reject.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	inner, err := l.inner.Next(ctx)
	if err != nil {
		return nil, err
	}
	r, offer := &Request{inner: inner}, inner.Offer()
	r.data, r.version = extended.ParseConnData(offer.Data)
	if !l.domain.fitsMarker(r.data) && offer.MaxReads == markerReads && offer.MaxInboundReads == markerInboundReads {
		r.version = 1
	}
	return r, nil
}

// Close stops listening. Connections that were accepted go on.
func (l *Listener) Close() error {
	d := l.domain
	d.loop.Lock()
	_, wasOpen := d.listeners[l]
	delete(d.listeners, l)
	d.loop.Unlock()
	if !wasOpen {
		return nil
	}
	return errors.Join(l.inner.Close(), d.giveBack())
}

// A Request is a peer's wish to connect.
type Request struct {
	inner   *verbs.Request
	data    []byte
	version uint8 // the highest that the peer offers; 0 is plain
}

// Data returns the Data of the peer's [Config].
func (r *Request) Data() []byte { return r.data }

// RemoteURL returns the address of the peer.
func (r *Request) RemoteURL() string { return r.inner.RemoteURL() }

// Accept connects a new endpoint, of any domain of the listener's device, to
// the peer. After an error the endpoint can only be closed.
func (r *Request) Accept(e *Endpoint) error {
	version := min(r.version, extended.Version)
	switch {
	case e.config.Protocol == Plain:
		version = 0
	case e.config.Protocol == Extended && version == 0:
		_ = r.Reject(nil) // the peer may have gone, and it makes no difference
		return errNotExtended
	}
	err := e.begin(func() {
		e.peerData, e.protocol = r.data, Plain
		if version != 0 {
			e.extend(0) // the dialer has no room until it says so
		}
		e.match() // receives must be in place before the peer can send
	})
	if err != nil {
		return err
	}
	if err := e.adopt(r.inner.Accept(e.qp, e.config.connConfig(version))); err != nil {
		return err
	}
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	e.connected = true
	e.changed.Raise()
	e.advance()
	return nil
}

// Reject refuses the request. The peer finds data, at most [MaxConnData] bytes, with [RejectData].
func (r *Request) Reject(data []byte) error {
	if err := checkConnData(data); err != nil {
		return err
	}
	return r.inner.Reject(extended.ConnData(data, 0))
}
