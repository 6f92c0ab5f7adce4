// Command apps runs small programs of the kinds that users write, on weft's public API and,
// for comparison, on package net. It prints one figure. The rows apps- of make bench run it.
//
//	apps calls   TRANSPORT N SIZE   N goroutines make blocking calls that are echoed; calls/s
//	apps passive DEVICE read|write  blocking 64-byte operations on a target that makes no call; operations/s
//	apps gather  DEVICE SIZE        reads of SIZE scattered over a 256 MiB pool, 256 in flight; MB/s
//	apps cores   DEVICE N           N goroutines write 64 KiB, each over its own connection of one domain; MB/s
//
// TRANSPORT is tcp, or sdp, msg or rdm, a plus and a device. All but cores start a second process.
// Nothing is pinned, every option is the default, and every result is checked.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const warmUp, measured = 200 * time.Millisecond, 800 * time.Millisecond

var ctx = context.Background()

func main() {
	args := os.Args[1:]
	switch {
	case len(args) == 4 && args[0] == "calls":
		fmt.Println(calls(args[1], number(args[2]), number(args[3])))
	case len(args) == 3 && args[0] == "passive":
		fmt.Println(passive(args[1], args[2]))
	case len(args) == 3 && args[0] == "gather":
		fmt.Println(gather(args[1], number(args[2])))
	case len(args) == 3 && args[0] == "cores":
		fmt.Println(cores(args[1], number(args[2])))
	default:
		log.Fatal("usage: apps calls TRANSPORT N SIZE | passive DEVICE read|write | gather DEVICE SIZE | cores DEVICE N")
	}
}

// peer runs serve in a second process, which ends with this one, and returns the address that it gives.
func peer(serve func() (address string)) string {
	if os.Getenv("APPS_PEER") != "" {
		fmt.Println(serve())
		must(io.Copy(io.Discard, os.Stdin))
		os.Exit(0)
	}
	child := exec.Command(must(os.Executable()), os.Args[1:]...)
	child.Env = append(os.Environ(), "APPS_PEER=1")
	peerInput = must(child.StdinPipe())
	out := must(child.StdoutPipe())
	check(child.Start())
	return strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n')))
}

// The peer ends when peerInput is closed.
var peerInput io.Closer //nolint:unused // It only keeps the pipe from being collected.

// perSecond repeats each step in a goroutine of its own, and returns how many end in a second.
func perSecond(steps ...func()) float64 {
	var count atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() {
			for !stop.Load() {
				step()
				count.Add(1)
			}
		})
	}
	time.Sleep(warmUp)
	before, start := count.Load(), time.Now()
	time.Sleep(measured)
	rate := float64(count.Load()-before) / time.Since(start).Seconds()
	stop.Store(true)
	running.Wait()
	return rate
}

func number(text string) int { return must(strconv.Atoi(text)) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
