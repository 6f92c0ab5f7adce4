package shm

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

// A sender gives each device in a group a copy of its own, by the pipe that
// other datagrams take. It finds those devices in the group table: memory with a fixed
// name, which all that use multicast map. That may list too many, never too few.

const (
	buckets        = 1 << 10
	groupTableSize = int(unsafe.Sizeof(groupMemory{}))
)

type groupMemory struct {
	joins   [blocks]atomic.Uint32               // counts the joins in each block
	members [buckets][blocks / 64]atomic.Uint64 // by a hash of the group, a bit for each block, which only its device changes
}

func bucketOf(group netip.Addr) uint32 { return crc32.ChecksumIEEE(group.AsSlice()) % buckets }

func (m *groupMemory) blocksIn(bucket uint32) bitset { return m.members[bucket][:] }

// A groupTable is one device's view of that memory.
type groupTable struct {
	*groupMemory
	release func()
	own     map[uint32]int    // how many of the device's groups each bucket has
	gone    map[uint16]uint32 // blocks that were found empty, each with its joins by then
}

func (d *device) openGroupTable() error {
	if d.groupTable != nil {
		return nil
	}
	file, err := createNamed(d.connector.groupTableName(), groupTableSize)
	if err != nil {
		return fmt.Errorf("open the table of multicast groups: %w", err)
	}
	d.groupTable = &groupTable{groupMemory: (*groupMemory)(unsafe.Pointer(&file.memory[0])), release: file.release, gone: map[uint16]uint32{}}
	return nil
}

// prepareGroup readies the device to join a group, or to send to it.
func (d *device) prepareGroup(group netip.Addr) error {
	if !slices.ContainsFunc(d.Addrs, func(local netip.Addr) bool { return local.Is4() == group.Is4() }) {
		return driver.Errorf(errors.ErrUnsupported, "none of the device's addresses, %v, is of that IP version", d.Addrs)
	}
	return d.openGroupTable()
}

func (d *device) subscribe(group netip.Addr) (unsubscribe func(), err error) {
	if err := d.prepareGroup(group); err != nil {
		return nil, err
	}
	r, bucket := d.groupTable, bucketOf(group)
	if r.own == nil {
		r.own = map[uint32]int{}
		for i := range uint32(buckets) { // the block's last device may have been killed
			r.blocksIn(i).remove(int(d.block))
		}
	}
	r.own[bucket]++
	r.blocksIn(bucket).add(int(d.block))
	r.joins[d.block].Add(1)
	return func() {
		if r.own[bucket]--; r.own[bucket] == 0 {
			r.blocksIn(bucket).remove(int(d.block))
		}
	}, nil
}

// joinsIn returns a number that changes when a block's device joins a group, or 0.
func (r *groupTable) joinsIn(block uint16) uint32 {
	if r == nil {
		return 0
	}
	return r.joins[block].Load()
}

// sendToGroup is send for a datagram to a group. After a wait it goes on where it was.
func (b *udChannel) sendToGroup(s *soft.Send) bool {
	if !s.Started {
		s.Started, b.block = true, 1
	}
	r := b.device.groupTable
	members := r.blocksIn(bucketOf(s.To.Path.Remote))
	for block := members.next(int(b.block)); block >= 0; block = members.next(block + 1) {
		b.block = uint16(block)
		if joins, gone := r.gone[b.block]; (!gone || joins != r.joinsIn(b.block)) && !b.sendToBlock(s, b.block) {
			return false
		}
	}
	return true
}
