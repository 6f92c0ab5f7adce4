package iwarp_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/verbs"
)

func notLast(segment []byte) []byte { return with(segment, 0, segment[0]&^0x40) }

func TestFPDUsMayBeSplitAtEveryByte(t *testing.T) {
	for _, flags := range []byte{0, flagCRC} {
		e, p, _ := newHost(t, verbs.Config{}).called(frame{flags: flags, revision: 1})
		at, total := e.alloc(16, allRights).Remote(), 0
		for msn, size := uint32(1), 2; int(msn) < size; msn++ {
			text, buffer := fmt.Sprintf("%07d", msn), e.postRecv(16)
			stream := p.fpdus(tagged(opWrite, at.Key, at.Addr, []byte(text)), notLast(send(msn, "ab")),
				readRequest(msn, at.Key, at.Addr, 7), untagged(opSend, 0, msn, 2, []byte(text)))
			size = len(stream)
			pieces := [][]byte{stream[:msn], stream[msn:]}
			if msn == 1 {
				pieces = slices.Collect(slices.Chunk(stream, 1))
			}
			for _, piece := range pieces {
				p.write(piece)
				total += len(piece)
				e.awaitBytes(total)
			}
			e.expect(buffer, "ab"+text)
			p.expect(tagged(opAnswer, sink, 0, []byte(text)))
		}
	}
}

func TestTheLastWordOfAWriteIsPlacedWholeHoweverItIsSplit(t *testing.T) {
	const size = 24
	e, p, _ := newHost(t, verbs.Config{}).called(plain)
	data, total := pattern(size), 0
	for cut := range size {
		region := e.alloc(size, allRights)
		at, memory := region.Remote(), region.Bytes()
		stream := p.fpdus(notLast(tagged(opWrite, at.Key, at.Addr, data[:cut])), tagged(opWrite, at.Key, at.Addr+uint64(cut), data[cut:]))
		for piece := range slices.Chunk(stream, 1+cut%3) {
			p.write(piece)
			total += len(piece)
			if e.awaitBytes(total); !isZero(memory[size-8:]) && !bytes.Equal(memory, data) {
				t.Fatalf("with a second segment at %d, the memory had %x", cut, memory)
			}
			e.Counters() // takes the device's lock, which shows the race detector the order
		}
		if !bytes.Equal(memory, data) {
			t.Fatalf("with a second segment at %d, the memory has %x", cut, memory)
		}
	}
}

func TestTheSegmentsOfAWriteMayComeInAnyOrderAndEndEmpty(t *testing.T) {
	e, p, _ := newHost(t, verbs.Config{}).called(plain)
	region, data := e.alloc(40, allRights), pattern(40)
	at := region.Remote()
	part := func(from, to int) []byte {
		return notLast(tagged(opWrite, at.Key, at.Addr+uint64(from), data[from:to]))
	}
	p.say(part(20, 37), part(0, 3), part(3, 20), part(37, 40), tagged(opWrite, 0, 0, nil))
	if converse(e, p, 1, 1); !bytes.Equal(region.Bytes(), data) {
		t.Errorf("the memory has %x", region.Bytes())
	}
}

func TestBytesHeldBackDoNotLandInAClosedRegion(t *testing.T) {
	e, p, _ := newHost(t, verbs.Config{}).called(plain)
	memory := make([]byte, 8)
	region, err := e.domain.Register(memory, allRights|verbs.LocalWrite)
	must(t, err)
	at := region.Remote()
	first := p.fpdus(notLast(tagged(opWrite, at.Key, at.Addr, pattern(8))))
	p.write(first)
	e.awaitBytes(len(first))
	must(t, region.Close())
	p.say(tagged(opWrite, at.Key, at.Addr+8, nil))
	if p.expectTerminate(0x1100); !isZero(memory) {
		t.Errorf("the memory has %x", memory)
	}
}

func TestAViolationEndsOnlyItsConnectionWithTheRightTerminate(t *testing.T) {
	h := newHost(t, verbs.Config{})
	bystander, witness, _ := h.called(plain)
	memory := h.alloc(64, allRights)
	at, private, word := memory.Remote(), h.alloc(64, verbs.LocalWrite).Remote(), pattern(8)
	atomic := func(operation uint32, address uint64) []byte {
		body := be.AppendUint64(be.AppendUint32(be.AppendUint64(nil, uint64(operation)<<32), at.Key), address)
		return untagged(opAtomic, 1, 1, 0, append(body, pattern(32)...))
	}
	for i, c := range []struct {
		name    string
		fault   uint16
		segment []byte
	}{
		{"tagged DDP version", 0x1104, with(tagged(opWrite, at.Key, at.Addr, word), 0, 0xC2)},
		{"untagged DDP version", 0x1206, with(send(1, "x"), 0, 0x40)},
		{"RDMAP version", 0x0205, with(send(1, "x"), 1, 0x83)},
		{"unknown opcode", 0x0206, untagged(15, 0, 1, 0, nil)},
		{"tagged send", 0x0206, tagged(opSend, at.Key, at.Addr, word)},
		{"untagged write", 0x0206, untagged(opWrite, 0, 1, 0, word)},
		{"wrong queue", 0x1201, untagged(opSend, 1, 1, 0, word)},
		{"wrong MSN", 0x1203, send(2, "x")},
		{"wrong offset", 0x1204, untagged(opSend, 0, 1, 4, word)},
		{"send too long", 0x1205, send(1, "more than eight")},
		{"send with no receive", 0x1202, send(1, "x")},
		{"invalidation of no window", 0x0109, with(untagged(opSendInvalidate, 0, 1, 0, nil), 3, 9)},
		{"shorter than a header", 0x0207, send(1, "")[:10]},
		{"write with a wrong key", 0x1100, tagged(opWrite, at.Key^1, at.Addr, word)},
		{"write past the end", 0x1101, tagged(opWrite, at.Key, at.Addr+57, word)},
		{"write before the start", 0x1101, tagged(opWrite, at.Key, at.Addr-1, word)},
		{"write that wraps", 0x1101, tagged(opWrite, at.Key, 1<<64-4, word)},
		{"write without the right", 0x0102, tagged(opWrite, private.Key, private.Addr, word)},
		{"read with a wrong key", 0x0100, readRequest(1, at.Key^1, at.Addr, 8)},
		{"read past the end", 0x0101, readRequest(1, at.Key, at.Addr, 1<<32-1)},
		{"read without the right", 0x0102, readRequest(1, private.Key, private.Addr, 8)},
		{"read with a wrong MSN", 0x1203, readRequest(0, at.Key, at.Addr, 8)},
		{"read cut short", 0x0207, readRequest(1, at.Key, at.Addr, 8)[:40]},
		{"answer to no read", 0x0206, tagged(opAnswer, at.Key, at.Addr, word)},
		{"answer to no atomic", 0x0206, untagged(opOriginal, 3, 1, 0, pattern(12))},
		{"unknown atomic", 0x0206, atomic(1, at.Addr)},
		{"misaligned atomic", 0x0207, atomic(0, at.Addr+4)},
	} {
		t.Log(c.name)
		e, p, _ := h.called(enhanced(depths))
		if c.fault != 0x1202 {
			e.postRecv(8)
		}
		p.say(c.segment, tagged(opWrite, at.Key, at.Addr, word))
		p.expectTerminate(c.fault)
		if err := e.ended(); errors.Is(err, verbs.ErrDisconnected) || !isZero(memory.Bytes()) {
			t.Errorf("it ended with %v, and the memory has %x", err, memory.Bytes())
		}
		p.Close()
		converse(bystander, witness, uint32(i+1), uint32(i+1))
	}
}

// askRead has e read 8 bytes, and returns the peer's view of that.
func askRead(e *end, p *peer) (buffer, request []byte) {
	converse(e, p, 1, 1)
	buffer = e.alloc(16, verbs.LocalWrite).Bytes()
	e.post(verbs.SendRequest{Op: verbs.OpRead, Buffer: buffer[:8], Remote: verbs.Remote{Addr: 4096, Len: 8, Key: 5}})
	return buffer, p.next()
}

func TestAnAnswerMustSuitItsRead(t *testing.T) {
	for _, c := range []struct {
		fault        uint16
		key          uint32
		offset, size int
	}{{0x1100, 1, 0, 8}, {0x1101, 0, 1, 7}, {0x1101, 0, 0, 9}, {0x1101, 0, 0, 7}} {
		e, p, _ := newHost(t, verbs.Config{}).called(enhanced(depths))
		buffer, request := askRead(e, p)
		p.say(tagged(opAnswer, be.Uint32(request[18:])^c.key, be.Uint64(request[22:])+uint64(c.offset), pattern(c.size)))
		if p.expectTerminate(c.fault); e.wait().Err == nil || !isZero(buffer) {
			t.Errorf("%+v was taken: %x", c, buffer)
		}
	}
}

func TestAPeersTerminateFailsTheRequestThatItNames(t *testing.T) {
	for form, word := range map[string][]byte{"RFC": {0x01, 1, 0xE0, 0}, "Soft-iWARP": {0x10, 1, 0x07, 0}} {
		e, p, _ := newHost(t, verbs.Config{}).called(enhanced(depths))
		_, request := askRead(e, p)
		p.say(untagged(opTerminate, 2, 1, 0, append(be.AppendUint16(word, uint16(len(request))), request...)))
		if c := e.wait(); c.Status != verbs.StatusRemoteAccess || !strings.Contains(c.Err.Error(), "out of bounds") {
			t.Errorf("%s: the read ended with %+v", form, c)
		}
	}
}

func TestTheEndOfTheStreamIsOrderlyOnlyBetweenSegments(t *testing.T) {
	for cut, want := range map[int]error{1: verbs.ErrAborted, 22: verbs.ErrAborted, 26: verbs.ErrAborted, 28: verbs.ErrDisconnected} {
		e, p, _ := newHost(t, verbs.Config{}).called(plain)
		e.postRecv(8)
		p.write(p.fpdus(send(1, "abcd"))[:cut])
		p.Close()
		e.expectEnd(want)
	}
}

func TestARegionThatClosesUnderAHalfPlacedSegmentIsLeftAlone(t *testing.T) {
	const size = 40_000
	for _, op := range []byte{opWrite, opSend, opAnswer} {
		e, p, _ := newHost(t, verbs.Config{}).called(enhanced(depths))
		converse(e, p, 1, 1)
		region := e.alloc(size, allRights)
		memory, at := region.Bytes(), region.Remote()
		segment, fault := tagged(opWrite, at.Key, at.Addr, pattern(size)), uint16(0x1100)
		switch op {
		case opSend:
			must(t, e.qp.PostRecv(verbs.RecvRequest{Buffer: memory}))
			segment, fault = send(2, string(pattern(size))), 0
		case opAnswer:
			e.post(verbs.SendRequest{Op: verbs.OpRead, Buffer: memory, Remote: at})
			segment, fault = tagged(opAnswer, be.Uint32(p.next()[18:]), 0, pattern(size)), 0
		}
		stream, before := p.fpdus(segment), int(e.Counters().BytesReceived)
		p.write(stream[:size/2])
		e.awaitBytes(before + size/2)
		must(t, region.Close())
		if memory[0] == 0 {
			t.Fatalf("opcode %d: nothing was placed", op)
		}
		clear(memory)
		p.write(stream[size/2:])
		if p.expectTerminate(fault); e.ended() == nil || !isZero(memory) {
			t.Errorf("opcode %d: closed memory was written", op)
		}
		p.Close()
	}
}

func TestARegionThatClosesUnderABlockedWriteIsNotSent(t *testing.T) {
	const size, secret = 32 << 20, "closed!!"
	for _, op := range []byte{opWrite, opAnswer} {
		e, p, _ := newHost(t, verbs.Config{}).called(enhanced(depths))
		must(t, p.SetReadBuffer(256<<10))
		converse(e, p, 1, 1)
		region := e.alloc(size, allRights)
		memory, at := region.Bytes(), region.Remote()
		if op == opWrite {
			e.post(verbs.SendRequest{Op: verbs.OpWrite, Buffer: memory, Remote: at})
		} else {
			p.say(readRequest(1, at.Key, at.Addr, size))
		}
		p.next()
		for sent := uint64(0); sent != e.Counters().BytesSent; { // until the socket is full
			sent = e.Counters().BytesSent
			_, err := e.queue.Poll(make([]verbs.Completion, 1))
			must(t, err)
		}
		must(t, region.Close())
		copy(memory, bytes.Repeat([]byte(secret), size/len(secret)))
		rest, _ := io.ReadAll(p) // it may end with a reset
		if _ = e.ended(); bytes.Contains(rest, []byte(secret)) {
			t.Errorf("opcode %d: closed memory was sent", op)
		}
		if op == opWrite && e.wait().Status != verbs.StatusLocalProtection {
			t.Error("the write did not fail for its region")
		}
		p.Close()
	}
}

// FuzzReceive sends any stream to a queue pair with receives and a read
// outstanding. Since keys are random, fuzzKey and fuzzAddr stand for the region's.
func FuzzReceive(f *testing.F) {
	const fuzzKey, fuzzAddr = 0x4B45594B, 0x41444452_41444400
	for _, segments := range [][][]byte{
		{send(1, "one"), notLast(send(2, "tw")), untagged(opSend, 0, 2, 2, []byte("o"))},
		{tagged(opWrite, fuzzKey, fuzzAddr+8, pattern(50)), readRequest(1, fuzzKey, fuzzAddr, 64), untagged(8, 0, 1, 0, pattern(8))},
		{tagged(opWrite, fuzzKey, fuzzAddr+8, pattern(57))},
		{notLast(tagged(opAnswer, 0x100, 0, pattern(3))), tagged(opAnswer, 0x100, 3, pattern(5))},
		{untagged(opAtomic, 1, 1, 0, append(be.AppendUint64(be.AppendUint32(make([]byte, 8), fuzzKey), fuzzAddr), pattern(32)...))},
		{untagged(opTerminate, 2, 1, 0, append([]byte{1, 1, 0xE0, 0, 0, 46}, readRequest(1, 1, 1, 1)...))},
	} {
		f.Add(new(peer).fpdus(segments...), false)
		f.Add(new(peer).fpdus(segments...), true)
	}
	f.Fuzz(func(t *testing.T, stream []byte, split bool) {
		var config verbs.Config
		if split {
			config.Faults = "split=0.5,seed=1"
		}
		e, p, _ := newHost(t, config).called(enhanced(depths))
		memory := make([]byte, 3*256)
		region, err := e.domain.Register(memory[256:][:64], allRights)
		must(t, err)
		at := region.Remote()
		for range 4 {
			must(t, e.qp.PostRecv(verbs.RecvRequest{Buffer: region.Bytes()}))
		}
		e.post(verbs.SendRequest{Op: verbs.OpRead, Buffer: region.Bytes()[:8], Remote: at})
		p.say(tagged(opWrite, 1, 0, nil))
		p.next()
		stream = bytes.ReplaceAll(stream, be.AppendUint32(nil, fuzzKey), be.AppendUint32(nil, at.Key))
		stream = bytes.ReplaceAll(stream, be.AppendUint64(nil, fuzzAddr)[:7], be.AppendUint64(nil, at.Addr)[:7])
		_, _ = p.Write(stream) // the device may hang up first
		_ = p.CloseWrite()
		if _ = e.ended(); !isZero(memory[:256]) || !isZero(memory[256+64:]) {
			t.Errorf("memory outside the region was written: %x", memory)
		}
	})
}
