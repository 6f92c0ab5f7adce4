package netdir

import (
	"github.com/weft-rdma/weft/internal/base/interval"
	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// A program names no region in a request, but the adapter needs the token of one.

// list lets requests be tied to r.
func (d *domain) list(r *registration, buffer []byte, access driver.Access) {
	r.entry.Value, r.listed = r, true
	d.tokens.Insert(&r.entry, buffer, uint8(access))
}

func (d *domain) Hide(hidden driver.Region) {
	r := hidden.(*region)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unlist()
}

func (r *region) unlist() {
	r.domain.device.Lock()
	defer r.domain.device.Unlock()
	if r.registered && r.registration.listed {
		r.registration.listed = false
		r.domain.tokens.Remove(&r.registration.entry)
	}
}

// token is for a buffer that soft has found covered. If only hidden regions cover it, the adapter is left to refuse it.
func (d *domain) token(buffer []byte, rights driver.Access) uint32 {
	if found := d.tokens.Find(buffer, uint8(rights)); found != nil {
		return found.Value.token
	}
	return 0
}

// tie chooses the tokens of s as it is posted: by the time that the adapter has room for it, its region may be hidden.
func (e *engine) tie(s *soft.Send) {
	var rights driver.Access
	if s.Op == driver.OpRead {
		rights = driver.LocalWrite
	}
	for at := 0; at < s.Len && s.Flags&driver.Inline == 0; {
		buffer := s.From(at)
		e.ties.Push(e.domain.token(buffer, rights))
		at += len(buffer)
	}
}

func pieceOf(buffer []byte, token uint32) spi.Piece {
	return spi.Piece{Address: uintptr(interval.Address(buffer)), Length: uint32(len(buffer)), Token: token}
}

// appendTarget adds a buffer of a receive.
func (d *domain) appendTarget(pieces []spi.Piece, buffer []byte) []spi.Piece {
	if len(buffer) == 0 { // to some adapters, a length of 0 is 2 GiB
		return pieces
	}
	return append(pieces, pieceOf(buffer, d.token(buffer, driver.LocalWrite)))
}
