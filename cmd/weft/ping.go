package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/internal/tool/ping"
	"github.com/weft-rdma/weft/verbs"
)

type pingFlags struct {
	deviceFlags
	listen bool
	count  int
	size   sizeFlag
}

func pingCommand() *cobra.Command {
	f := pingFlags{size: ping.DefaultSize}
	command := &cobra.Command{
		Use:   "ping [--listen] [--count N] [--size N] URL",
		Short: "Test a connection with rping's protocol",
		Long: "In each round the listener reads the client's data and writes it back, and the\n" +
			"client checks it. Either end can be rping. A listener serves one client, then exits.",
		Example: "  weft ping --listen 127.0.0.1:7471\n  weft ping --count 5 127.0.0.1:7471",
		Args:    operands("URL"),
		RunE:    func(command *cobra.Command, args []string) error { return f.run(command, args[0]) },
	}
	flags := command.Flags()
	flags.BoolVarP(&f.listen, "listen", "l", false, "wait for a client at URL")
	flags.VarP((*countFlag)(&f.count), "count", "c", "stop after `N` rounds (default: when interrupted, or when the client leaves)")
	flags.VarP(&f.size, "size", "s", "`N` bytes in each ping, such as 100 or 4k; a listener takes its client's size")
	f.register(command)
	return command
}

func (f *pingFlags) run(command *cobra.Command, url string) (err error) {
	if f.size < 1 || f.size > ping.MaxSize {
		return usagef("--size is %s, and must be from 1 to %s", &f.size, new(sizeFlag(ping.MaxSize)))
	}
	ctx := command.Context()
	device, err := f.open(ctx, url, f.listen)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.Close()) }()

	log := pingLog{out: command.OutOrStdout(), endless: f.count == 0}
	options := ping.Options{Count: f.count, Size: int(f.size), Report: log.add}
	if f.listen {
		err = servePing(command, device, url, options)
	} else {
		_, err = ping.Dial(ctx, device, url, options)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = nil
	}
	if err == nil || log.rounds > 0 {
		log.summarize()
	}
	return err
}

func servePing(command *cobra.Command, device *verbs.Device, url string, options ping.Options) error {
	listener, err := device.Listen(url, verbs.ListenConfig{})
	if err != nil {
		return err
	}
	defer listener.Close()
	announce(command, listener.URL())
	_, err = ping.Serve(command.Context(), device, listener, options)
	return err
}

// firstRounds is how many rounds of an endless run are all printed. One a second follows.
const firstRounds = 10

// A pingLog prints rounds, and sums them up.
type pingLog struct {
	out     io.Writer
	endless bool
	printed time.Time

	rounds             int
	least, most, total time.Duration
}

func (l *pingLog) add(round ping.Round) {
	l.rounds++
	l.total += round.Time
	l.least, l.most = min(cmp.Or(l.least, round.Time), round.Time), max(l.most, round.Time)
	if l.endless && l.rounds > firstRounds && time.Since(l.printed) < time.Second {
		return
	}
	l.printed = time.Now()
	fmt.Fprintf(l.out, "ping %d: %s in %s\n", round.Number, plural(round.Size, "byte"), formatTime(round.Time))
}

func (l *pingLog) summarize() {
	line := plural(l.rounds, "round")
	if l.rounds > 0 {
		mean := l.total / time.Duration(l.rounds)
		line += fmt.Sprintf(": min %s, mean %s, max %s", formatTime(l.least), formatTime(mean), formatTime(l.most))
	}
	fmt.Fprintln(l.out, line)
}
