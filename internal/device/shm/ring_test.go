package shm

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"

	"github.com/weft-rdma/weft/internal/device/reliable"
	"github.com/weft-rdma/weft/internal/driver"
)

func TestRecordsSurviveTheWrapOfTheRingAndOfItsPositions(t *testing.T) {
	data, random := make([]byte, ringSize), rand.New(rand.NewPCG(1, 1))
	w, rd := newWriter(data), newReader(data)
	for written, read := uint32(0), uint32(0); w.position-firstPosition < 20*ringSize; {
		for {
			payload, ok := w.put(&record{kind: kindSend, size: random.Uint32N(maxChunk + 1), key: written})
			if !ok {
				break
			}
			copy(payload, bytes.Repeat([]byte{byte(written)}, len(payload)))
			written++
		}
		w.publish()
		for range 1 + random.Uint32N(written-read) {
			var r record
			payload, err := rd.peek(&r)
			if err != nil || r.key != read || bytes.Count(payload, []byte{byte(read)}) != int(r.size) {
				t.Fatalf("record %d came as %+v, %v", read, r, err)
			}
			rd.advance(&r)
			read++
		}
		if !w.update(rd.position) {
			t.Fatal("the update was refused")
		}
	}
	for _, consumed := range []uint64{w.consumed - 1, w.position + 1} {
		if w.update(consumed) {
			t.Errorf("%d was taken, outside %d to %d", consumed, w.consumed, w.position)
		}
	}
}

func TestOldPayloadIsNeverTakenForARecord(t *testing.T) {
	data := make([]byte, ringSize)
	w, rd := newWriter(data), newReader(data)
	for size := uint32(0); w.position-firstPosition < 4*ringSize; size = (size + 40) % 4096 {
		payload, _ := w.put(&record{kind: kindSend, size: size})
		for rest := payload; len(rest) >= 8; rest = rest[8:] {
			native.PutUint64(rest, uint64(kindSend)|stampAt(w.position-1+ringSize))
		}
		var r record
		if rd.ready() {
			t.Fatalf("a record was there at %d before it was published", rd.position-firstPosition)
		}
		w.publish()
		if _, err := rd.peek(&r); err != nil || r.size != size {
			t.Fatalf("a record of %d bytes came as %+v, %v", size, r, err)
		}
		rd.advance(&r)
		w.consumed = rd.position
	}
}

func FuzzReader(f *testing.F) {
	for _, word := range []uint64{uint64(kindSend) | 5<<32, uint64(kindSkip), uint64(kindData) | (1<<32-1)<<32} {
		header := native.AppendUint64(nil, word|stampAt(firstPosition))
		f.Add(header, uint16(0))
		f.Add(header, uint16(ringSize/recordSize-1))
	}
	f.Fuzz(func(t *testing.T, content []byte, slot uint16) {
		rd := newReader(make([]byte, ringSize))
		rd.position += uint64(slot) * uint64(recordSize) % ringSize
		copy(rd.data[:], content[copy(rd.data[rd.position%ringSize:], content):])
		for r := new(record); ; rd.advance(r) {
			if rd.position-firstPosition > 2*ringSize+uint64(len(content))*ringSize {
				t.Fatalf("it went on to %d", rd.position-firstPosition)
			}
			payload, err := rd.peek(r)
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

func TestAHelloSurvivesTheSocket(t *testing.T) {
	sent := hello{netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("[::1]:2"), make([]byte, maxConnData), 1, 2, 3, 4, 5, 6, true, 7, 8, 1<<64 - 1, 9, 1<<32 - 1}
	var socket bytes.Buffer
	var got hello
	if err := sent.send(&socket); err != nil || got.receive(&socket) != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzHello(f *testing.F) {
	for _, text := range []string{`{}`, `null`, `[`, `{"reads":999,"inbound_reads":-5,"timeout":-1,"retries":99,"data":"aGk="}`, `{"from":"[fe80::1%\u001b]:1"}`} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, stream := range [][]byte{text, framed(text)} {
			var l hello
			if l.receive(bytes.NewReader(stream)) != nil {
				continue
			}
			c := l.config()
			if len(c.Data) > maxConnData || max(c.MaxReads, c.MaxInboundReads) > reliable.MaxReads || max(c.Retries, c.RNRRetries) > 7 ||
				min(c.MaxReads, c.MaxInboundReads, c.Retries, c.RNRRetries) < driver.None || c.Timeout <= 0 || l.From.Addr().Zone() != "" {
				t.Errorf("%q gave %+v", stream, l)
			}
		}
	})
}
