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

// A connection is what a MSG endpoint knows of its own.
type connection struct {
	begun       bool // Connect or Accept has been called
	dialing     bool // and the dial, which has the last word on how it ended, is not over
	established bool
	greeting    bool // the peer's long connection data is due
	dialErr     error
	peerData    []byte
}

// Connection data of 52 to 55 bytes leaves InfiniBand's request no room for the
// marker. These depths of reads, which every connection manager carries and no
// other program is known to ask for, then stand for a marker of version 1, with goodbyes.
const markerReads, markerInboundReads = 15, 13

func (d *Domain) fitsMarker(data []byte) bool {
	return 1+len(data)+extended.MarkerSize <= d.main.limits.MaxConnectData
}

func marker(mode extended.Mode) extended.Marker {
	return extended.Marker{Version: extended.Version, Mode: mode}
}

var errNotExtended = unsupported("the peer speaks only the plain protocol, and this endpoint insists on the extended one")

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

// Connect starts connecting a MSG endpoint to the listener at url, and does not wait for it;
// ctx bounds only the lookup of a host name. After an error the endpoint can only be closed.
func (e *Endpoint) Connect(ctx context.Context, url string) error {
	var c *conn
	if err := e.claim(func() { c, e.dialing = e.sole.out, true }); err != nil {
		return err
	}
	cm, err := c.qp.Connect(ctx, url, e.dialConfig())
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if c.cm = cm; err != nil {
		e.endDial(err)
		return err
	}
	go e.finishDial(c)
	return nil
}

func (e *Endpoint) dialConfig() verbs.ConnConfig {
	c := &e.config
	switch {
	case c.LongData:
		return c.connConfig(nil, e.domain.connMarker(extended.Long, false))
	case c.Protocol != Plain && e.domain.fitsMarker(c.Data):
		return c.connConfig(c.Data, e.domain.connMarker(extended.Connected, false))
	}
	config := c.connConfig(c.Data, extended.Marker{})
	if c.Protocol != Plain {
		config.MaxReads, config.MaxInboundReads = markerReads, markerInboundReads
	}
	return config
}

// claim takes the endpoint for one connection, and calls prepare under the lock.
func (e *Endpoint) claim(prepare func()) error {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	switch {
	case e.config.Type != MSG:
		return invalid("an endpoint of type %v has no connection: name the Peer in each operation", e.config.Type)
	case e.sole.out.err != nil:
		return e.sole.out.err
	case e.begun:
		return fmt.Errorf("%w: the endpoint has a connection already", ErrState)
	}
	e.begun = true
	prepare()
	return e.sole.out.err
}

func (e *Endpoint) finishDial(c *conn) {
	err := explainRejection(c.cm.Wait(context.Background()), e.mode())
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if err == nil && !e.closed {
		err = e.takeAcceptance(c)
	}
	if err == nil && e.config.LongData {
		err = e.greet(c)
	}
	e.endDial(err)
}

func (e *Endpoint) takeAcceptance(c *conn) error {
	var answer extended.Marker
	e.peerData, answer = extended.ParseConnData(c.cm.PeerData())
	switch {
	case answer.Version == 0 && (e.config.insistsOnExtended() || e.config.LongData):
		return errNotExtended
	case answer.Version == 0 || e.config.Protocol == Plain:
		c.speakPlain()
	default:
		if err := checkAnswer(answer, e.mode()); err != nil {
			return err
		}
		c.goodbyes = answer.Goodbyes
		c.extend(true)
	}
	c.connected = true
	return nil
}

func checkAnswer(answer extended.Marker, asked extended.Mode) error {
	if answer.Version > extended.Version || answer.Mode != asked {
		return fmt.Errorf("%w: it chose version %d and mode %d, which were not offered", ErrProtocol, answer.Version, answer.Mode)
	}
	return nil
}

// explainRejection names the sort of listener, if that is why it rejected a dial.
func explainRejection(err error, asked extended.Mode) error {
	padded, _ := verbs.RejectData(err)
	if _, answer := extended.ParseConnData(padded); answer.Version != 0 && typeOf(answer.Mode) != typeOf(asked) {
		return driver.Errorf(ErrNoListener, "%w: that port has an endpoint of type %v, not %v", err, typeOf(answer.Mode), typeOf(asked))
	}
	return err
}

func typeOf(mode extended.Mode) Type {
	switch mode {
	case extended.Connected, extended.Long:
		return MSG
	case extended.Reliable:
		return RDM
	case extended.Datagram:
		return DGRAM
	}
	return Type(mode)
}

func (e *Endpoint) endDial(err error) {
	c := e.sole.out
	if e.dialErr = err; e.closed {
		e.dialErr = errEndpointClosed
	}
	if e.dialErr != nil {
		c.abort(e.dialErr)
	} else {
		e.establish()
	}
	if e.dialing = false; c.err != nil && !e.closed {
		e.config.Events.add(Event{Kind: EventDisconnected, Endpoint: e, Err: cmp.Or(e.dialErr, c.err)})
	}
	c.advance()
}

// establish lets operations start.
func (e *Endpoint) establish() {
	c := e.sole.out
	c.connected, c.open, e.established = true, true, true
	e.config.Events.add(Event{Kind: EventConnected, Endpoint: e})
	if c.protocol == Plain { // which may have nothing posted, whose flush would tell of the end
		context.AfterFunc(c.cm.Context(), c.noticeEnd)
	}
}

func (c *conn) noticeEnd() {
	d := c.domain
	d.loop.Lock()
	defer d.loop.Unlock()
	for !c.abandoned && c.err == nil && d.poll(c.device) {
		continue // a completion may know the cause better
	}
	c.fail(context.Cause(c.cm.Context()))
}

// Wait waits until the connection that Connect began is made, or has failed to be.
func (e *Endpoint) Wait(ctx context.Context) error {
	if e.config.Type != MSG {
		return invalid("an endpoint of type %v has no connection to wait for", e.config.Type)
	}
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	over := func() bool { return e.closed || !e.dialing && (e.established || e.sole.out.err != nil) }
	if err := e.domain.watch(ctx, &e.changed, false, over); err != nil || e.established {
		return err
	}
	if e.closed {
		return errEndpointClosed
	}
	return cmp.Or(e.dialErr, e.sole.out.err)
}

// Protocol returns what a MSG endpoint's connection speaks, or [Auto] until that is known.
func (e *Endpoint) Protocol() Protocol {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if e.sole == nil {
		return Extended
	}
	return e.sole.out.protocol
}

// PeerData returns the Data of the peer's [Config], once the connection is made.
func (e *Endpoint) PeerData() []byte {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	return e.peerData
}

// LocalURL returns the address of this end, or "" before connecting. For an RDM
// or DGRAM endpoint it is what peers give to [Endpoint.Resolve].
func (e *Endpoint) LocalURL() string {
	if e.config.Type != MSG {
		return e.url
	}
	return e.connURL((*verbs.Conn).LocalURL)
}

// RemoteURL returns the address of the peer, or "" without a connection.
func (e *Endpoint) RemoteURL() string { return e.connURL((*verbs.Conn).RemoteURL) }

func (e *Endpoint) connURL(of func(*verbs.Conn) string) string {
	e.domain.loop.Lock()
	defer e.domain.loop.Unlock()
	if e.sole == nil || e.sole.out.cm == nil {
		return ""
	}
	return of(e.sole.out.cm)
}
