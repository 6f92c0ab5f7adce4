package netdir

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-rdma/weft/internal/device/netdir/spi"
	"github.com/weft-rdma/weft/internal/device/soft"
	"github.com/weft-rdma/weft/internal/driver"
)

var (
	// An adapter flushes a queue pair that fails for a cause outside its own requests, and says no more.
	errAborted = driver.Errorf(driver.ErrAborted,
		"the adapter ended the connection: one end refused the other's request, for its key, bounds or rights or for want of a receive, or the link failed")
	errGaveUp      = driver.Errorf(driver.ErrDisconnected, "the peer gave up before the connection was made")
	errNoDatagrams = driver.Errorf(errors.ErrUnsupported, "NetworkDirect has no datagrams")
)

// kinds has the error of package driver that a status matches.
var kinds = map[spi.Status]error{
	spi.NoMemory:              driver.ErrLimit,
	spi.InsufficientResources: driver.ErrLimit,
	spi.NoMoreEntries:         driver.ErrLimit,
	spi.TooManyAddresses:      driver.ErrLimit,
	spi.InvalidBufferSize:     driver.ErrLimit,
	spi.BufferOverflow:        driver.ErrLimit,
	spi.DataOverrun:           driver.ErrLimit,
	spi.AccessViolation:       driver.ErrInvalid,
	spi.InvalidParameter:      driver.ErrInvalid,
	spi.InvalidAddress:        driver.ErrInvalid,
	spi.SharingViolation:      driver.ErrAddrInUse,
	spi.AddressAlreadyExists:  driver.ErrAddrInUse,
	spi.NetworkUnreachable:    driver.ErrUnreachable,
	spi.HostUnreachable:       driver.ErrUnreachable,
	spi.IOTimeout:             driver.ErrUnreachable,
	spi.Timeout:               driver.ErrUnreachable,
	spi.DeviceRemoved:         driver.ErrAdapterGone,
	spi.NotSupported:          errors.ErrUnsupported,
}

// failure returns the error of a call that was to do what.
func failure(what string, s spi.Status) error {
	switch kind := kinds[s]; {
	case s == spi.ConnectionAborted:
		return errGaveUp
	case kind != nil:
		return driver.Errorf(kind, "%s: %w", what, s)
	}
	return fmt.Errorf("%s: %w", what, s)
}

// refusal returns the error of a dial that was refused with data. That nobody listens
// has the same status, and may have zeros for data, so only other data tells the two apart.
func refusal(data []byte, port uint16) error {
	var rejected error = &driver.Rejection{Data: data}
	switch {
	case slices.ContainsFunc(data, func(b byte) bool { return b != 0 }):
		return rejected
	case len(data) == 0:
		rejected = driver.ErrRejected
	}
	return driver.Errorf(errors.Join(driver.ErrNoListener, rejected),
		"nobody listens on port %d, or the listener rejected the connection and gave no reason", port)
}

// sendFailure returns the error of a request of the send queue.
func sendFailure(s *soft.Send, status spi.Status) error {
	switch {
	case status != spi.RemoteError:
		return requestFailure(status)
	case s.Op == driver.OpSend:
		return fmt.Errorf("%w: the peer could not take a send of %d bytes: its receive was missing, too short or unusable",
			driver.StatusRemoteOperation, s.Len)
	}
	return fmt.Errorf("%w: the peer refused to %v %d bytes at %#x with key %#x, or an earlier request: check the key, bounds and rights",
		driver.StatusRemoteAccess, s.Op, s.Len, s.Address, s.Key)
}

func receiveFailure(r *soft.Recv, status spi.Status) error {
	if status == spi.BufferOverflow {
		return fmt.Errorf("%w: a longer message came for a receive of %d bytes", driver.StatusLocalLength, r.Len)
	}
	return requestFailure(status)
}

func requestFailure(status spi.Status) error {
	switch status {
	case spi.AccessViolation:
		return fmt.Errorf("%w: the buffer's region was closed before the request was done", driver.StatusLocalProtection)
	case spi.DataOverrun, spi.BufferOverflow:
		return fmt.Errorf("%w: %w", driver.StatusLocalLength, status)
	case spi.IOTimeout:
		return fmt.Errorf("%w: %w: it did not answer, or posted no receive in time", driver.StatusRetryExceeded, driver.ErrUnreachable)
	case spi.RemoteError:
		return fmt.Errorf("%w: %w", driver.StatusRemoteOperation, status)
	}
	return driver.FlushedBy(failure("the adapter failed a request", status))
}
