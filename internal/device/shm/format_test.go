package shm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/weft-rdma/weft/internal/device/soft"
)

func TestAHelloOfVersion2KeepsItsBytes(t *testing.T) {
	const wire = "weft shm 2\n\x00\xD1" + `{"from":"127.0.0.1:1","to":"[::1]:2","data":"aGk=","reads":1,"inbound_reads":2,"timeout":3,` +
		`"retries":4,"rnr_retries":5,"rnr_delay":6,"rejected":true,"queue_pair":7,"qkey":8,"device":9,"memory":10,"process":11}`
	want := hello{netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("[::1]:2"), []byte("hi"), 1, 2, 3, 4, 5, 6, true, 7, 8, 9, 10, 11}
	var sent bytes.Buffer
	if err := want.send(&sent); err != nil || sent.String() != wire {
		t.Errorf("it is sent as %q, %v", sent.String(), err)
	}
	var got hello
	if err := got.receive(strings.NewReader(wire)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is read as %+v, %v", got, err)
	}
	if err := got.receive(bytes.NewReader(framed([]byte(`{"of_a_later_weft":[2]}`)))); err != nil {
		t.Errorf("a key that is not known gives %v", err)
	}
}

func TestAnOlderDialerIsToldTheVersion(t *testing.T) {
	dialer, listener := net.Pipe()
	defer dialer.Close()
	refusal := make(chan error, 1)
	go func() {
		defer listener.Close()
		_, err := new(device).greet(listener, true)
		refusal <- err
	}()
	if _, err := io.WriteString(dialer, "weft shm 1\n\x00\x00"); err != nil {
		t.Fatal(err)
	}
	if answer, err := io.ReadAll(dialer); string(answer) != "weft shm 2\n\x00\x11"+`{"rejected":true}` {
		t.Errorf("the answer is %q, %v", answer, err)
	}
	if err := <-refusal; !errors.Is(err, errOtherVersion) {
		t.Errorf("the listener's error is %v", err)
	}
}

// An olderConnector has a listener that answers in version 1.
type olderConnector struct{ connector }

func (olderConnector) dial(context.Context, socketName) (net.Conn, error) {
	dialer, listener := net.Pipe()
	go func() {
		defer listener.Close()
		if new(hello).receive(listener) == nil {
			_, _ = io.WriteString(listener, "weft shm 1\n\x00\x00")
		}
	}()
	return dialer, nil
}

func TestAnOlderListenerIsExplained(t *testing.T) {
	_, err := (&device{connector: olderConnector{}}).call(t.Context(), socketName{spaceResolve, 1}, hello{})
	if err == nil || !strings.Contains(err.Error(), `version "1" of shm, and this one "2"`) {
		t.Errorf("the error is %v", err)
	}
}

// The memory is in the machine's byte order, so offsets and sizes stand for its bytes.
func TestTheMemoryOfVersion2KeepsItsLayout(t *testing.T) {
	for shared, want := range map[reflect.Type]string{
		reflect.TypeFor[controls]():     "consumed 0+16, ending 128+4, denies 132+4, sources 136+8, slot 144+4, of 256",
		reflect.TypeFor[doorbell]():     "sleep 0+4, summary 128+1024, ready 1152+65536, of 66688",
		reflect.TypeFor[record]():       "kind 0+1, flags 1+1, size 4+4, length 8+4, start 12+4, key 16+4, immediate 20+4, address 24+8, of 32",
		reflect.TypeFor[regionHeader](): "generation 0+4, of 4",
		reflect.TypeFor[pull]():         "offset 0+8, source 8+4, size 12+4, of 16",
		reflect.TypeFor[regionHandle](): "token 0+16, length 16+8, process 24+4, fd 28+4, generation 32+4, of 40",
		reflect.TypeFor[groupMemory]():  "joins 0+8192, members 8192+262144, of 270336",
	} {
		var got strings.Builder
		for f := range shared.Fields() {
			if f.Name != "_" {
				fmt.Fprintf(&got, "%s %d+%d, ", f.Name, f.Offset, f.Type.Size())
			}
		}
		if fmt.Fprint(&got, "of ", shared.Size()); got.String() != want {
			t.Errorf("%v has %s", shared, &got)
		}
	}
	for want, numbers := range map[string]any{
		"[512 262144 32768 65536]":     []int{controlsSize, ringSize, maxChunk, roomStep},
		"[1 2 3 4 5 6 7 8 9 10 11 12]": []kind{kindSkip, kindSend, kindWrite, kindRead, kindFetchAdd, kindCompareSwap, kindDatagram, kindData, kindOriginal, kindRegion, kindSource, kindPull},
		"[1 2 4 8]":                    []int{flagImmediate, flagInvalidate, flagSolicited, flagAwaited},
		"[2147483648 2147549184]":      []uint64{stampAt(0), stampAt(ringSize)},
		"[1 2 3]":                      []ending{endedInOrder, endedBadly, endedByFault},
		"[1 2 3 4 5 6 7]":              []soft.Cause{soft.BadKey, soft.OtherDomain, soft.NoRight, soft.OutOfBounds, soft.Denied, soft.Misaligned, soft.TooManyReads},
	} {
		if got := fmt.Sprint(numbers); got != want {
			t.Errorf("the %T that were %s are %s", numbers, want, got)
		}
	}
}
