//go:build linux

package main

import (
	"hash/crc32"
	"log"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	udpRuns  = 3
	udpBytes = 256 << 20

	rocePayload = 4096
	rocePacket  = 12 + rocePayload + 4 // BTH, payload, ICRC
	roceBatch   = 15                   // packets that fit one GSO datagram
)

// bareUDP is what sockets allow with no protocol on top, between two threads that
// poll. It takes the median of a few runs. A run that fails ends the probe's process.
func bareUDP(label string, batch int) probe {
	return probe{name: label, label: label, unit: megabytes, run: func() (float64, error) {
		// A loop of raw system calls can hardly be preempted, so a collection would
		// stop one side for as long as it waits for the other.
		debug.SetGCPercent(-1)
		var figures []float64
		for range udpRuns {
			figures = append(figures, udpBandwidth(batch))
		}
		return median(figures), nil
	}}
}

// udpBandwidth moves RoCE-sized packets, batch to a system call, with the one
// copy and one CRC-32 on each side that RoCEv2 needs. A shared counter stands in
// for acknowledgements, so that the socket buffer never overflows.
func udpBandwidth(batch int) float64 {
	a, b := udpPair()
	defer unix.Close(a)
	defer unix.Close(b)
	if batch > 1 {
		check(unix.SetsockoptInt(a, unix.IPPROTO_UDP, unix.UDP_SEGMENT, rocePacket))
		check(unix.SetsockoptInt(b, unix.IPPROTO_UDP, unix.UDP_GRO, 1))
	}
	const window = 8 * roceBatch
	packets := int64(udpBytes / rocePayload / batch * batch)
	var received atomic.Int64
	place := func(region []byte, n int64) []byte { return region[n%256*rocePayload:][:rocePayload] }
	elapsed := both(func() {
		region, buf := touched(1<<20), touched(batch*rocePacket)
		for n := int64(0); n < packets; {
			for n-received.Load() > window-int64(batch) { //nolint:revive // It spins.
			}
			for packet := range slices.Chunk(buf, rocePacket) {
				copy(packet[12:], place(region, n))
				crc32.ChecksumIEEE(packet[:rocePacket-4])
				n++
			}
			spin(unix.SYS_SENDTO, a, buf)
		}
	}, func() {
		region, buf := touched(1<<20), touched(1<<16)
		for n := int64(0); n < packets; received.Store(n) {
			for packet := range slices.Chunk(buf[:spin(unix.SYS_RECVFROM, b, buf)], rocePacket) {
				crc32.ChecksumIEEE(packet[:rocePacket-4])
				copy(place(region, n), packet[12:])
				n++
			}
		}
	})
	return float64(packets) * rocePayload / 1e6 / elapsed.Seconds()
}

// both runs the two sides on CPUs 0 and 1 and returns the time they took.
func both(sides ...func()) time.Duration {
	var wg sync.WaitGroup
	start := time.Now()
	for cpu, side := range sides {
		wg.Go(func() {
			runtime.LockOSThread() // never unlocked: the pinned thread ends with the goroutine
			var set unix.CPUSet
			set.Set(cpu)
			if err := unix.SchedSetaffinity(0, &set); err != nil {
				log.Fatalf("pin to CPU %d: %v", cpu, err)
			}
			side()
		})
	}
	wg.Wait()
	return time.Since(start)
}

// spin repeats a non-blocking sendto or recvfrom until it moves some bytes.
func spin(call uintptr, fd int, buf []byte) int {
	for {
		n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), unix.MSG_DONTWAIT, 0, 0)
		if errno == 0 {
			return int(n)
		}
		if errno != unix.EAGAIN && errno != unix.EINTR {
			log.Fatal(errno)
		}
	}
}

func bound() (int, unix.Sockaddr) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	check(err)
	check(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := unix.Getsockname(fd)
	check(err)
	return fd, addr
}

func udpPair() (int, int) {
	a, addrA := bound()
	b, addrB := bound()
	check(unix.Connect(a, addrB))
	check(unix.Connect(b, addrA))
	check(unix.SetsockoptInt(b, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20))
	return a, b
}

// touched returns n bytes whose pages are already backed by memory.
func touched(n int) []byte { return slices.Repeat([]byte{1}, n) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
