package fabric

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/weft-rdma/weft/internal/driver"
	"github.com/weft-rdma/weft/internal/wire/extended"
	"github.com/weft-rdma/weft/verbs"
)

// Connection data of 52 to 55 bytes leaves InfiniBand's request no room for the
// marker. These depths of reads, which every connection manager carries and no
// other program is known to ask for, then stand for a marker of version 1.
const markerReads, markerInboundReads = 15, 13

func (d *Domain) fitsMarker(data []byte) bool {
	return 1+len(data)+extended.MarkerSize <= d.limits.MaxConnectData
}

var errNotExtended = driver.Errorf(errors.ErrUnsupported,
	"the peer speaks only the plain protocol, and this endpoint insists on the extended one")

// Dial is [Domain.NewEndpoint], [Endpoint.Connect] and [Endpoint.Wait] in one.
func (d *Domain) Dial(ctx context.Context, url string, config Config) (*Endpoint, error) {
	e, err := d.NewEndpoint(config)
	if err != nil {
		return nil, err
	}
	if err = e.Connect(ctx, url); err == nil {
		err = e.Wait(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Connect starts connecting to the listener at url, and does not wait for it;
// ctx bounds only the lookup of a host name. After an error the endpoint can only be closed.
func (e *Endpoint) Connect(ctx context.Context, url string) error {
	if err := e.begin(func() {}); err != nil {
		return err
	}
	config := e.config.connConfig(0)
	if e.config.Protocol != Plain && e.domain.fitsMarker(e.config.Data) {
		config = e.config.connConfig(extended.Version)
	} else if e.config.Protocol != Plain {
		config.MaxReads, config.MaxInboundReads = markerReads, markerInboundReads
	}
	conn, err := e.qp.Connect(ctx, url, config)
	if err = e.adopt(conn, err); err == nil {
		go func() { e.finishDial(conn.Wait(context.Background())) }()
	}
	return err
}

// begin claims the endpoint for one connection, and calls prepare under the lock.
func (e *Endpoint) begin(prepare func()) error {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if e.err == nil && e.begun {
		return fmt.Errorf("%w: the endpoint has a connection already", verbs.ErrState)
	}
	if e.err == nil {
		e.begun = true
		prepare()
	}
	return e.err
}

// adopt takes the result of the call that starts the connection.
func (e *Endpoint) adopt(conn *verbs.Conn, err error) error {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if e.conn = conn; err != nil {
		e.abort(err)
		e.advance()
	}
	return err
}

func (e *Endpoint) finishDial(err error) {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	defer e.advance()
	if e.closed {
		return
	}
	if err != nil {
		e.dialErr = err
		e.abort(err)
		return
	}
	var version uint8
	e.peerData, version = extended.ParseConnData(e.conn.PeerData())
	switch {
	case version == 0 && e.config.Protocol == Extended:
		e.dialErr = errNotExtended
	case version == 0 || e.config.Protocol == Plain:
		e.protocol = Plain
	case version > extended.Version:
		e.dialErr = fmt.Errorf("%w: it chose version %d, which was not offered", ErrProtocol, version)
	default:
		e.extend(extended.FirstCredits)
	}
	if e.connected = e.dialErr == nil; !e.connected {
		e.abort(e.dialErr)
	}
	e.changed.Raise()
}

// Wait waits until the connection that Connect began is made, or has failed to be.
func (e *Endpoint) Wait(ctx context.Context) error {
	loop := &e.domain.loop
	loop.Lock()
	defer loop.Unlock()
	// A dial that is under way has the last word, even if a completion tells of its end first.
	over := func() bool { return e.connected || e.dialErr != nil || e.err != nil && (e.conn == nil || e.closed) }
	if err := loop.Block(ctx, &e.changed, over); err != nil || e.connected {
		return err
	}
	return cmp.Or(e.dialErr, e.err)
}

// Protocol returns what the connection speaks, or [Auto] until that is known.
func (e *Endpoint) Protocol() Protocol {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	return e.protocol
}

// PeerData returns the Data of the peer's [Config], once the connection is made.
func (e *Endpoint) PeerData() []byte {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	return e.peerData
}

// LocalURL returns the address of this end, or "" before connecting.
func (e *Endpoint) LocalURL() string { return e.url((*verbs.Conn).LocalURL) }

// RemoteURL returns the address of the peer, or "" before connecting.
func (e *Endpoint) RemoteURL() string { return e.url((*verbs.Conn).RemoteURL) }

func (e *Endpoint) url(of func(*verbs.Conn) string) string {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if e.conn == nil {
		return ""
	}
	return of(e.conn)
}
