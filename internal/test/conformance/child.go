package conformance

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"time"

	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/verbs"
)

// childVariable makes the test binary a child, with a device at the URL that it holds.
const childVariable = "WEFT_CONFORMANCE_CHILD"

const childMemory = 8 << 20

// hasty gives up on a silent peer in about half a second.
var hasty = verbs.ConnConfig{Timeout: 4096 << 15, Retries: 2, KeepAlive: 50 * time.Millisecond}

// A child is another process. It accepts every connection as hasty, and serves one region.
type child struct {
	Listener string
	Deaf     string // a listener whose requests are never answered
	Memory   verbs.Remote

	process *os.Process
	in      *json.Encoder
	out     *json.Decoder
}

// ServeIfChild does not return in a process that the suite has started. TestMain must call it.
func ServeIfChild() {
	url := os.Getenv(childVariable)
	if url == "" {
		return
	}
	r := &rig{ctx: context.Background()}
	n := r.nodeOn(must(verbs.Open(url, verbs.Config{})))
	listener, queue := n.listen(verbs.ListenConfig{}), n.queue(0)
	go func() {
		for {
			// A dialer that has left is the parent's to notice.
			_, _ = must(listener.Next(r.ctx)).Accept(n.end(verbs.QueuePairConfig{SendQueue: queue}).qp, hasty)
		}
	}()
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	deaf, memory := n.listen(verbs.ListenConfig{}), must(n.domain.Alloc(childMemory, allRights))
	check(out.Encode(child{Listener: listener.URL(), Deaf: deaf.URL(), Memory: memory.Remote()}))
	for peer := uint32(0); in.Decode(&peer) == nil; { // until the parent ends
		e := n.rc()
		check(e.qp.Ready(verbs.QueuePairAttributes{Remote: testnet.Addr(n.device), RemoteQP: peer}))
		check(out.Encode(e.qp.Number()))
	}
	os.Exit(0)
}

func (r *rig) child() *child {
	command := exec.Command(must(os.Executable()))
	command.Env, command.Stderr = append(os.Environ(), childVariable+"="+r.net.Env.URL), os.Stderr
	c := &child{in: json.NewEncoder(must(command.StdinPipe())), out: json.NewDecoder(must(command.StdoutPipe()))}
	check(command.Start())
	c.process = command.Process
	r.Cleanup(func() { _, _ = c.process.Kill(), command.Wait() }) // it may have been killed already
	check(c.out.Decode(c))
	return c
}

// dial returns an end on n that has read from the child.
func (c *child) dial(n *node, config verbs.ConnConfig) *end {
	e := n.rc()
	e.conn = must(e.qp.Dial(n.ctx, c.Listener, config))
	c.answers(e)
	return e
}

// join is dial by hand.
func (c *child) join(n *node, config verbs.ConnConfig) *end {
	e := n.rc()
	attributes := verbs.QueuePairAttributes{Remote: testnet.Addr(n.device), Timeout: config.Timeout, Retries: config.Retries}
	check(c.in.Encode(e.qp.Number()))
	check(c.out.Decode(&attributes.RemoteQP))
	check(e.qp.Ready(attributes))
	c.answers(e)
	return e
}

// ends returns one end on n for each way that it has to connect.
func (c *child) ends(n *node, config verbs.ConnConfig) []*end {
	if !n.can(verbs.CanConnectByHand) {
		return []*end{c.dial(n, config)}
	}
	return []*end{c.dial(n, config), c.join(n, config)}
}

func (c *child) answers(e *end) { e.read(c.Memory.Slice(0, 8)) }
