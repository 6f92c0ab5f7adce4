package fabric_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/test/testnet"
	"github.com/weft-rdma/weft/internal/wire/extended"
)

// FuzzDecoder wants the same of a stream of records wherever it is cut: into two sends, or into pieces of one.
func FuzzDecoder(f *testing.F) {
	record := func(r extended.Record, body string) []byte {
		r.Length = len(body)
		return append(r.Append(nil), body...)
	}
	announce := record(extended.Record{Kind: extended.Rendezvous, HasTicket: true}, string(extended.Announcement{Length: 12}.Append(nil)))
	chunk := func(offset uint32, body string) []byte {
		return record(extended.Record{Kind: extended.Chunk, HasTicket: true, HasData: true, Data: offset}, body)
	}
	short := record(extended.Record{Kind: extended.Eager}, "short")
	tagged := record(extended.Record{Kind: extended.Eager, Space: extended.Tagged, Tag: 1, HasData: true, Data: 2, HasTicket: true}, "tagged")
	add := func(stream []byte) {
		for cut := range extended.HeaderSize + len(stream) + 1 {
			f.Add(stream, uint16(cut))
		}
	}
	add(slices.Concat(short, tagged, record(extended.Record{Kind: extended.Eager}, "more than its receive takes"), short, short))
	add(slices.Concat(announce, chunk(0, "first "), short, chunk(6, "second"), record(extended.Record{Kind: extended.Eager}, "")))
	add(slices.Concat(announce, chunk(0, "half"), record(extended.Record{Kind: extended.Cancel, HasTicket: true}, ""), chunk(4, "late"), short))
	add(slices.Concat(record(extended.Record{Kind: extended.Notice, HasData: true}, "\x00\x00\x00\x08"), tagged, record(extended.Record{Kind: 15}, ""), short))
	header := make([]byte, extended.HeaderSize)
	new(extended.Header).Put(header)
	f.Fuzz(func(t *testing.T, stream []byte, cut uint16) {
		testnet.Simulated.Run(t, func(t *testing.T, n *testnet.Net) {
			d := must(fabric.NewDomain(n.Open()))
			defer d.Close()
			l := must(d.Listen(testnet.ListenURL(d.Device()), fabric.Config{}))
			send := slices.Concat(header, stream)
			want := outcome(t, l, [][]byte{send})
			check := func(sends ...[][]byte) {
				if got := outcome(t, l, sends...); !slices.Equal(got, want) {
					t.Fatalf("cut as %x it gives\n%q\nand whole\n%q", sends, got, want)
				}
			}
			check(slices.Collect(slices.Chunk(send, 1)))
			at := int(cut) % (len(send) + 1)
			if check([][]byte{send[:at], send[at:]}); at >= len(header) {
				check([][]byte{send[:at]}, [][]byte{header, send[at:]})
			}
		})
	})
}

// outcome feeds sends to a new endpoint, and describes what its receives get.
func outcome(t *testing.T, l *fabric.Listener, sends ...[][]byte) (got []string) {
	peer := must(l.Domain().NewEndpoint(fabric.Config{}))
	noError(t, peer.Connect(t.Context(), l.URL()))
	e := must(l.Accept(t.Context()))
	noError(t, peer.Wait(t.Context()))
	var buffers [6][16]byte
	receive := func(first int, ops ...fabric.Op) {
		for i, op := range ops {
			noError(t, e.Post(fabric.Operation{ID: uint64(first + i), Op: op, Buffer: buffers[first+i][:]}))
		}
	}
	receive(0, fabric.OpRecv, fabric.OpRecv)
	noError(t, e.Post(fabric.Operation{ID: 2, Op: fabric.OpRecvTagged, Ignore: 1, Buffer: buffers[2][:]}))
	for _, pieces := range sends {
		e.Feed(pieces...)
	}
	receive(3, fabric.OpRecv, fabric.OpRecvMulti, fabric.OpRecv)
	done := make([]fabric.Completion, 64)
	for _, c := range done[:must(e.Queue().Poll(done))] {
		data := buffers[c.ID][c.Offset:]
		got = append(got, fmt.Sprintf("%d %v %d %d %d %v %x", c.ID, c.Op, c.Len, c.Tag, c.Data, c.Err, data[:min(c.Len, len(data))]))
	}
	noError(t, errors.Join(e.Close(), peer.Close()))
	return got
}
