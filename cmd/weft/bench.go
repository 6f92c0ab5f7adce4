package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/tool/bench"
	"github.com/weft-rdma/weft/internal/tool/units"
	"github.com/weft-rdma/weft/verbs"
)

type benchFlags struct {
	deviceFlags
	bench.Case
	size           sizeFlag
	device, cpus   string
	listen, asJSON bool
	asPeer         bool
}

func benchCommand() *cobra.Command {
	f := benchFlags{Case: bench.Case{Connections: 1}}
	command := &cobra.Command{
		Use:   "bench [--listen] [URL]",
		Short: "Measure latency, bandwidth and message rate",
		Long: `Measure latency, bandwidth and message rate against the listener at URL or, with
no URL, against a second process on this machine. With --mode, --size or --json
it measures one case; otherwise it prints a table over sizes.`,
		Args: cobra.MaximumNArgs(1),
		RunE: f.run,
	}
	f.register(command)
	flags := command.Flags()
	flags.BoolVar(&f.listen, "listen", false, "serve clients at URL, one at a time, until interrupted")
	flags.StringVar(&f.device, "device", "", "the `KIND` of device, or with no URL a local one such as roce://[::1] (default roce)")
	flags.StringVar(&f.Op, "op", bench.Send, "`OPERATION`: send, write, read, atomic, tagged, dgram or stream")
	flags.StringVar(&f.Mode, "mode", "", "`MODE`: latency, bandwidth or rate (default latency)")
	flags.Var(&f.size, "size", "bytes in a message (default 1MiB for bandwidth, or 1KiB of dgram, else 64)")
	flags.Var((*timeFlag)(&f.Time), "time", "how long to measure each case (default 1s; in a table 200ms)")
	flags.StringVar(&f.cpus, "cpus", "", "run the client on CPU A and the listener on B, given as `A,B`")
	flags.StringVar(&f.Memory, "memory", bench.Allocated, "`KIND` of buffers: weft (allocated by weft) or heap (ordinary slices)")
	flags.BoolVar(&f.Wait, "wait", false, "use blocking calls at both ends, and do not poll")
	flags.Var((*countFlag)(&f.Connections), "connections", "send on `N` connections in turn")
	flags.BoolVar(&f.Verify, "verify", false, "change the payload each time, and check it at the far end")
	flags.BoolVar(&f.asJSON, "json", false, "print one JSON object")
	flags.BoolVar(&f.asPeer, peerFlag, false, "")
	flags.Lookup(peerFlag).Hidden = true
	return command
}

func (f *benchFlags) run(command *cobra.Command, args []string) error {
	ctx, changed := command.Context(), command.Flags().Changed
	table := !changed("mode") && !changed("size") && !f.asJSON
	if changed("time") && f.Time == 0 {
		return usagef("--time must be above zero")
	}
	url, err := f.target(args)
	if err = cmp.Or(err, f.completeCase(changed("size"), table), f.check()); err != nil {
		return usageError{err}
	}
	cpus, err := parseCPUs(f.cpus)
	if err != nil {
		return usageError{err}
	}
	if f.listen {
		return f.serve(command, url, cpus)
	}
	if len(args) == 0 {
		var stop func()
		if url, stop, err = f.startPeer(command, url); err != nil {
			return err
		}
		defer stop()
	}
	if len(cpus) > 0 {
		if err := bench.Pin(cpus[0]); err != nil {
			return err
		}
	}
	return f.withDomain(ctx, url, false, func(domain *fabric.Domain) error {
		measure := func(c bench.Case) (bench.Result, error) { return bench.Run(ctx, domain, url, c) }
		if table {
			return printTable(command.OutOrStdout(), f.Case, measure)
		}
		result, err := measure(f.Case)
		if err != nil {
			return err
		}
		return f.print(command.OutOrStdout(), domain, result)
	})
}

// target returns the URL to dial or to listen at, from the argument and --device.
func (f *benchFlags) target(args []string) (string, error) {
	device := strings.TrimSpace(f.device)
	if device != "" && !strings.Contains(device, "://") {
		device += "://"
	}
	local, err := address.Parse(device)
	if err != nil {
		return "", err
	}
	if len(args) == 0 {
		return local.String(), nil
	}
	given, err := address.Parse(args[0])
	if err = cmp.Or(err, given.NeedPort()); err != nil {
		return "", err
	}
	if given.Scheme = cmp.Or(given.Scheme, local.Scheme); local.Host != "" || device != "" && given.Scheme != local.Scheme {
		return "", fmt.Errorf("--device %s does not agree with the URL %s: give only the URL", f.device, args[0])
	}
	return given.String(), nil
}

func (f *benchFlags) completeCase(sized, table bool) error {
	for _, word := range []*string{&f.Op, &f.Mode, &f.Memory} {
		*word = strings.ToLower(strings.TrimSpace(*word))
	}
	f.Mode, f.Size = cmp.Or(f.Mode, bench.Latency), int(f.size)
	if f.Device = verbs.Config(f.deviceFlags); f.Op == bench.Stream && f.Memory == bench.Allocated {
		f.Memory = bench.Heap // a net.Conn is given nothing else
	}
	switch {
	case f.Op == bench.Atomic: // it has one size, so that a script can give one --size for all
		f.Size = 8
	case sized:
	case f.Mode == bench.Bandwidth && f.Op == bench.Datagram: // which fits the path MTU of an ordinary Ethernet
		f.Size = 1 << 10
	case f.Mode == bench.Bandwidth:
		f.Size = 1 << 20
	default:
		f.Size = 64
	}
	if table {
		f.Time = cmp.Or(f.Time, 200*time.Millisecond)
	}
	f.Time = cmp.Or(f.Time, time.Second)
	return f.Check()
}

// parseCPUs reads "A,B", or one number for both.
func parseCPUs(text string) (cpus []int, err error) {
	if text == "" {
		return nil, nil
	}
	for field := range strings.SplitSeq(text, ",") {
		cpu, err := strconv.ParseUint(strings.TrimSpace(field), 10, 10)
		if cpus = append(cpus, int(cpu)); err != nil || len(cpus) > 2 {
			return nil, fmt.Errorf("--cpus %q is not two CPU numbers, as in 0,1", text)
		}
	}
	return cpus, nil
}

func (f *benchFlags) serve(command *cobra.Command, url string, cpus []int) error {
	if len(cpus) > 0 {
		if err := bench.Pin(cpus[len(cpus)-1]); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(command.Context())
	defer cancel()
	if f.asPeer {
		go func() {
			_, _ = io.Copy(io.Discard, command.InOrStdin())
			cancel()
		}()
	}
	return f.withDomain(ctx, url, true, func(domain *fabric.Domain) error {
		listener, err := bench.Listen(domain, url)
		if err != nil {
			return err
		}
		announce(command, listener.URL())
		return bench.Serve(ctx, listener, verbs.Config(f.deviceFlags), func(err error) { fmt.Fprintf(command.ErrOrStderr(), "%s: %v\n", command.CommandPath(), err) })
	})
}

func (f *benchFlags) print(out io.Writer, domain *fabric.Domain, r bench.Result) error {
	device := domain.Device().Attributes().Kind
	if f.asJSON {
		return json.NewEncoder(out).Encode(resultJSON{device, r})
	}
	figures := fmt.Sprintf("%.1f MB/s, %.0f messages/s", r.MBPerS, r.MsgsPerS)
	if r.Mode == bench.Latency {
		figures = fmt.Sprintf("%.2f µs (median %.2f, 99th percentile %.2f)", r.LatencyUS, r.P50US, r.P99US)
	}
	_, err := fmt.Fprintf(out, "%s %s %s, size %s: %s\n", device, r.Op, r.Mode, units.FormatSize(r.Size), figures)
	return err
}

func printTable(out io.Writer, c bench.Case, measure func(bench.Case) (bench.Result, error)) error {
	sizes := []int{8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20}
	switch c.Op {
	case bench.Atomic:
		sizes = sizes[:1]
	case bench.Datagram:
		sizes = append(sizes[:3], 1<<10)
	}
	for i, size := range sizes {
		c.Size, c.Mode = size, bench.Latency
		latency, err := measure(c)
		if err != nil {
			return err
		}
		c.Mode = bench.Bandwidth
		stream, err := measure(c)
		if err != nil {
			return err
		}
		if i == 0 {
			fmt.Fprintf(out, "%-7s %12s %10s %10s %10s %12s\n", c.Op, "latency µs", "p50 µs", "p99 µs", "MB/s", "messages/s")
		}
		fmt.Fprintf(out, "%7s %12.2f %10.2f %10.2f %10.1f %12.0f\n", units.FormatSize(size),
			latency.LatencyUS, latency.P50US, latency.P99US, stream.MBPerS, stream.MsgsPerS)
	}
	return nil
}
