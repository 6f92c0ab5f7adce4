//go:build linux

package main

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"

	"github.com/weft-rdma/weft/internal/tool/bench"
)

var modes = map[string]struct {
	size, unit string
	figure     func(bench.Result) float64
}{
	bench.Latency:   {"64", microseconds, func(r bench.Result) float64 { return r.LatencyUS }},
	bench.Bandwidth: {"1MiB", megabytes, func(r bench.Result) float64 { return r.MBPerS }},
	bench.Rate:      {"64", megamessages, func(r bench.Result) float64 { return r.MsgsPerS / 1e6 }},
}

// weft returns the probe that runs weft bench. The flags override its own.
func weft(device, op, mode string, flags ...string) probe {
	m := modes[mode]
	name := strings.Join(slices.Concat([]string{"weft", device, op, mode}, flags), " ")
	return probe{name, m.unit, func() (float64, error) {
		args := []string{"bench", "--device", device, "--op", op, "--mode", mode, "--size", m.size, "--time", duration.String(), "--cpus", "0,1", "--json"}
		out, err := output(exec.Command(*weftProgram, append(args, flags...)...))
		if err != nil {
			return 0, err
		}
		var result bench.Result
		err = json.Unmarshal([]byte(out), &result)
		return m.figure(result), err
	}}
}
