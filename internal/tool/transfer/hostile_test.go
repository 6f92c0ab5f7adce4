package transfer

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/weft-rdma/weft/fabric"
)

func (r *rig) dial(data []byte) (*fabric.Endpoint, error) {
	return newDomain(r.t, r.net).Dial(r.t.Context(), r.listener.URL(), fabric.Config{Data: data})
}

// connect makes a sender that writes whatever it is told to.
func (r *rig) connect() *ringWriter {
	endpoint, err := r.dial(hello{version, version, 0}.encode())
	check(r.t, err)
	return r.startStream(endpoint)
}

func (r *rig) startStream(endpoint *fabric.Endpoint) *ringWriter {
	offer, err := parseWelcome(endpoint.PeerData())
	check(r.t, err)
	s := startSession(r.t.Context(), endpoint, "receiver", offer.slots)
	r.t.Cleanup(func() { s.close(nil) })
	return &ringWriter{session: s, welcome: offer, memory: make([]byte, offer.ring.Len)}
}

// feed sends a stream, and returns the receiver's error.
func (r *rig) feed(parts ...[]byte) error {
	w := r.connect()
	check(r.t, w.write(slices.Concat(parts...)))
	w.ship()
	return (<-r.results).Err
}

func rawFile(name, data string) []byte {
	sum := xxh3.HashString128(data).Bytes()
	return slices.Concat(record{kind: recordFile, name: name, perm: 0o644, size: int64(len(data))}.encode(), []byte(data), sum[:])
}

func rawFolder(name string) []byte {
	return record{kind: recordFolder, name: name, perm: 0o755}.encode()
}

func rawLink(name, target string) []byte {
	return record{kind: recordLink, name: name, target: target}.encode()
}

var (
	rawLeave = record{kind: recordLeave}.encode()
	// wrongEnd ends a stream with a sum that no files have.
	wrongEnd = append(record{kind: recordEnd}.encode(), "0123456789abcdef"...)
)

func TestNamesCannotLeaveTheFolder(t *testing.T) {
	simulate(t, true, func(t *testing.T, r *rig) {
		for _, name := range []string{"", ".", "..", "../x", "a/b", "a/../../x", r.outer + "/x", "x\x00y", strings.Repeat("n", maxName+1)} {
			expectIs(t, r.feed(rawFile(name, "x")), ErrProtocol)
			expectIs(t, r.feed(rawFolder(name), rawFile("x", "x")), ErrProtocol)
			expectIs(t, r.feed(rawLink(name, "x")), ErrProtocol)
		}
		expectIs(t, r.feed(rawLeave, rawFile("x", "x")), ErrProtocol)
		tree{"in": isFolder}.expectIn(t, r.outer)
	})
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	needUnix(t)
	simulate(t, true, func(t *testing.T, r *rig) {
		want := tree{"secret": "old", "in": isFolder, "in/d": isFolder, "in/near": linkTo + "d", "in/far": linkTo + "..", "in/f": linkTo + "../secret"}
		want.writeIn(t, r.outer)
		for _, name := range []string{"near", "far"} {
			expectIs(t, r.feed(rawFolder(name), rawFile("x", "x")), errThroughLink)
		}
		expectIs(t, r.feed(rawLink("sent", r.outer), rawFolder("sent"), rawFile("x", "x")), errThroughLink)
		expectIs(t, r.feed(rawFile("f", "new"), wrongEnd), ErrChecksum)
		want["in/sent"], want["in/f"] = linkTo+r.outer, "new"
		want.expectIn(t, r.outer)
	})
}

func TestSpecialPermissionBitsAreDropped(t *testing.T) {
	needUnix(t)
	simulate(t, false, func(t *testing.T, r *rig) {
		file := rawFile("f", "x")
		binary.BigEndian.PutUint16(file[3:], 0xFFFF)
		expectIs(t, r.feed(file, wrongEnd), ErrChecksum)
		info, err := os.Stat(join(r.dir, "f"))
		if check(t, err); info.Mode() != fs.ModePerm {
			t.Errorf("the mode is %v", info.Mode())
		}
	})
}

func TestADamagedFileDoesNotAppear(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		expectIs(t, r.feed(bytes.Replace(rawFile("f", "right"), []byte("right"), []byte("wrong"), 1)), ErrChecksum)
		tree{}.expectIn(t, r.dir)
	})
}

func TestNestingIsLimited(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		expectIs(t, r.feed(bytes.Repeat(rawFolder("d"), maxDepth+1)), errTooDeep)
	})
}

func TestBadMessagesEndTheCopy(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		for _, message := range [][]byte{{}, {messageFilled}, {messageFilled, 0, 0, 0, 0}, {messageFilled, 255, 255, 255, 255}, {messageFreed}, {messageDone}} {
			r.connect().session.send(message...)
			expectIs(t, (<-r.results).Err, ErrProtocol)
		}
	})
}

func TestASendersTextCannotControlTheTerminal(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		r.connect().session.send(append([]byte{messageFailed}, "\x1b[2J"...)...)
		expectText(t, (<-r.results).Err, `"\x1b[2J"`)
		expectText(t, r.feed(rawFile("\x1b[2J", ""), rawFile("\x1b[2J", "")), `"\x1b[2J"`)
	})
}

func TestOneSendersKeyDoesNotOpenAnothersRing(t *testing.T) {
	simulate(t, false, func(t *testing.T, r *rig) {
		first, second := r.connect(), r.connect()
		expectIs(t, second.session.endpoint.Write(t.Context(), []byte("x"), first.ring), fabric.ErrAccess)
	})
}
