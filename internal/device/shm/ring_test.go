package shm

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
	"unsafe"

	"github.com/weft-rdma/weft/internal/device/tether"
	"github.com/weft-rdma/weft/internal/driver"
)

func TestRecordsSurviveTheWrapOfTheRingAndOfItsPositions(t *testing.T) {
	data, random := make([]byte, ringSize), rand.New(rand.NewPCG(1, 1))
	w, rd := writer{data, firstPosition, firstPosition}, reader{data, firstPosition}
	for written, read := uint32(0), uint32(0); w.position-firstPosition < 20*ringSize; {
		for {
			payload, ok := w.put(&record{kind: kindSend, size: random.Uint32N(maxChunk + 1), key: written})
			if !ok {
				break
			}
			copy(payload, bytes.Repeat([]byte{byte(written)}, len(payload)))
			written++
		}
		for range 1 + random.Uint32N(written-read) {
			var r record
			payload, err := rd.peek(w.position, &r)
			if err != nil || r.key != read || bytes.Count(payload, []byte{byte(read)}) != int(r.size) {
				t.Fatalf("record %d came as %+v, %v", read, r, err)
			}
			rd.advance(&r)
			read++
		}
		if news, err := w.update(rd.position); !news || err != nil {
			t.Fatalf("the update gave %t, %v", news, err)
		}
	}
	for _, consumed := range []uint64{w.consumed - 1, w.position + 1} {
		if _, err := w.update(consumed); err == nil {
			t.Errorf("%d was taken, outside %d to %d", consumed, w.consumed, w.position)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, r := range []record{{kind: kindSend, size: 5}, {kind: kindSkip}, {kind: kindData, size: 1<<32 - 1}} {
		header := unsafe.Slice((*byte)(unsafe.Pointer(&r)), recordSize)
		f.Add(header, uint16(0), uint64(64))
		f.Add(header, uint16(ringSize/recordSize-1), uint64(ringSize))
	}
	f.Fuzz(func(t *testing.T, content []byte, slot uint16, ready uint64) {
		start := firstPosition + uint64(slot)*uint64(recordSize)
		rd := reader{make([]byte, ringSize), start}
		copy(rd.data, content[copy(rd.data[start%ringSize:], content):])
		for r := new(record); ; rd.advance(r) {
			if rd.position-start > min(ready, ringSize) {
				t.Fatalf("it took %d bytes of %d", rd.position-start, ready)
			}
			payload, err := rd.peek(start+ready, r)
			if err != nil || r.kind == 0 {
				return
			}
			if len(payload) != int(r.size) || len(payload) > maxChunk {
				t.Fatalf("%+v has %d bytes", r, len(payload))
			}
		}
	})
}

func framed(text []byte) []byte {
	return append(binary.BigEndian.AppendUint16([]byte(magic), uint16(len(text))), text...)
}

func TestALetterSurvivesTheSocket(t *testing.T) {
	sent := letter{netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("[::1]:2"), make([]byte, maxConnData), 1, 2, 3, 4, 5, 6, true, 7, 8}
	var socket bytes.Buffer
	var got letter
	if err := sent.send(&socket); err != nil || got.receive(&socket) != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzLetter(f *testing.F) {
	for _, text := range []string{`{}`, `null`, `[`, `{"reads":999,"inbound_reads":-5,"timeout":-1,"retries":99,"data":"aGk="}`, `{"from":"[fe80::1%\u001b]:1"}`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, stream := range [][]byte{text, framed(text)} {
			var l letter
			if l.receive(bytes.NewReader(stream)) != nil {
				continue
			}
			c := l.config()
			if len(c.Data) > maxConnData || max(c.MaxReads, c.MaxInboundReads) > tether.MaxReads || max(c.Retries, c.RNRRetries) > 7 ||
				min(c.MaxReads, c.MaxInboundReads, c.Retries, c.RNRRetries) < driver.None || c.Timeout <= 0 || l.From.Addr().Zone() != "" {
				t.Errorf("%q gave %+v", stream, l)
			}
		}
	})
}
