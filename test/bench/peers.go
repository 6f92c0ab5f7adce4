//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft-rdma/weft/internal/tool/bench"
)

const (
	small = 64
	large = 1 << 20
)

// rivals returns what libfabric and UCX use where weft would use the device.
func rivals(device, mode string, size int) []probe {
	// The count is lowered for long messages, to keep a run short.
	upTo := func(count int, bytes int64) int { return int(max(1, min(int64(count), bytes/int64(size)))) }
	switch shm := device == "shm"; {
	case mode == bench.Latency && shm:
		n := upTo(500_000, 500e6)
		return []probe{fiPingpong("shm", "rdm", size, n, fiLatency), ucxPerftest("sm", "tag_lat", size, n, ucxLatency)}
	case mode == bench.Latency:
		n := upTo(30_000, 500e6)
		return []probe{fiPingpong("tcp", "msg", size, n, fiLatency), ucxPerftest("tcp", "tag_lat", size, n, ucxLatency)}
	case mode == bench.Bandwidth && shm:
		// A ping-pong is the only form that fi_pingpong has.
		return []probe{fiPingpong("shm", "rdm", size, upTo(200_000, 2e9), fiBandwidth), ucxPerftest("sm", "tag_bw", size, upTo(2_000_000, 5e9), ucxBandwidth)}
	case mode == bench.Bandwidth:
		return []probe{ucxPerftest("tcp", "tag_bw", size, upTo(100_000, 2e9), ucxBandwidth)}
	case shm:
		return []probe{ucxPerftest("sm", "tag_bw", size, 3_000_000, ucxRate)}
	}
	return []probe{ucxPerftest("tcp", "tag_bw", size, 100_000, ucxRate)}
}

// A column is where a program prints a figure: in the last line that matches the mark.
type column struct {
	mark  *regexp.Regexp
	field int     // from 0, or if negative from the end
	scale float64 // to the unit
	unit  string
}

const mebibyte = 1.048576 // in MB: it is the MB of UCX and perftest

var (
	anyLine, finalLine, numberLine = regexp.MustCompile(`.`), regexp.MustCompile(`^Final:`), regexp.MustCompile(`^\s*\d+\s`)

	fiLatency         = column{anyLine, -2, 1, microseconds}
	fiBandwidth       = column{anyLine, -3, 1, megabytes}
	ucxLatency        = column{finalLine, 4, 1, microseconds}
	ucxBandwidth      = column{finalLine, 6, mebibyte, megabytes}
	ucxRate           = column{finalLine, 8, 1e-6, megamessages}
	perftestLatency   = column{numberLine, 5, 1, microseconds}
	perftestBandwidth = column{numberLine, 3, mebibyte, megabytes}
	perftestRate      = column{numberLine, 4, 1, megamessages}
	iperf3Received    = column{regexp.MustCompile(`receiver`), 6, 1.0 / 8, megabytes}
)

func (c column) read(text string) (float64, error) {
	for _, line := range slices.Backward(strings.Split(strings.TrimSpace(text), "\n")) {
		if !c.mark.MatchString(line) {
			continue
		}
		fields, at := strings.Fields(line), c.field
		if at < 0 {
			at += len(fields)
		}
		if at >= 0 && at < len(fields) {
			if figure, err := strconv.ParseFloat(fields[at], 64); err == nil {
				return figure * c.scale, nil
			}
		}
		break
	}
	return 0, fmt.Errorf("no figure in %q", text)
}

func fiPingpong(provider, endpoint string, size, iterations int, figure column) probe {
	server := libfabric("fi_pingpong", "-p", provider, "-e", endpoint, "-S", strconv.Itoa(size), "-I", strconv.Itoa(iterations))
	return pairProbe("libfabric "+provider, 47592, server, slices.Concat(server, []string{"127.0.0.1"}), figure)
}

func ucxPerftest(transports, test string, size, iterations int, figure column) probe {
	server := []string{"env", "UCX_TLS=" + transports, peerProgram("ucx_perftest")}
	client := []string{"127.0.0.1", "-t", test, "-s", strconv.Itoa(size), "-n", strconv.Itoa(iterations), "-w", "100"}
	return pairProbe("UCX "+transports, 13337, server, slices.Concat(server, client), figure)
}

func iperf3() probe {
	return pairProbe("iperf3", 5201, strings.Fields("iperf3 -s -1"), strings.Fields("iperf3 -c 127.0.0.1 -l 1M -t 2 -f m"), iperf3Received)
}

func pairProbe(label string, port int, server, client []string, figure column) probe {
	return probe{name: strings.Join(client, " ") + " in " + figure.unit, label: label, unit: figure.unit,
		run: func() (float64, error) { return pair(port, server, client, figure) }}
}

// libfabric returns the command line of one of its programs, on the library in the prefix.
func libfabric(program string, args ...string) []string {
	return append([]string{"env", "LD_LIBRARY_PATH=" + filepath.Join(*peersPrefix, "lib"), peerProgram(program)}, args...)
}

func peerProgram(name string) string {
	if path, err := exec.LookPath(filepath.Join(*peersPrefix, "bin", name)); err == nil {
		return path
	}
	return name
}

// pair runs a server on CPU 0 and, once that listens on the TCP port, a client on CPU 1.
func pair(port int, server, client []string, figure column) (float64, error) {
	onCPU := func(cpu string, line []string) *exec.Cmd {
		return exec.Command("taskset", append([]string{"-c", cpu}, line...)...)
	}
	ended := make(chan error, 1)
	go func() {
		_, err := output(onCPU("0", server))
		ended <- err
	}()
	for !listens(port) {
		select {
		case err := <-ended:
			return 0, errors.Join(errors.New("its server ended before it listened; test/bench/setup installs it"), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
	out, err := output(onCPU("1", client))
	if err != nil {
		return 0, err
	}
	if err := <-ended; err != nil {
		return 0, err
	}
	return figure.read(out)
}

// listens does not find out by connecting, since these servers take only one client.
func listens(port int) bool {
	listening := regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A `, port))
	return slices.ContainsFunc([]string{"/proc/net/tcp", "/proc/net/tcp6"}, func(path string) bool {
		table, err := os.ReadFile(path)
		return err == nil && listening.Match(table)
	})
}
