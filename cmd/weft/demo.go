package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/tool/demo"
	"github.com/weft-rdma/weft/verbs"
)

const demoURL = "roce://127.0.0.1:0"

func demoCommand() *cobra.Command {
	var f deviceFlags
	command := &cobra.Command{
		Use:   "demo",
		Short: "Show RDMA between two nodes on this machine",
		Long: "Shows send, write, read and atomic, each checked and timed. With --capture it runs\n" +
			"only a few of each, so that the file is short enough to read.",
		Example: "  weft demo\n  weft demo --faults loss=0.01 --capture demo.pcapng",
		Args:    operands(),
		RunE:    func(command *cobra.Command, _ []string) error { return runDemo(command, &f) },
	}
	f.registerForPackets(command)
	return command
}

func runDemo(command *cobra.Command, f *deviceFlags) (err error) {
	ctx, out := command.Context(), command.OutOrStdout()
	var nodes [2]*verbs.Device
	for i := range nodes {
		if nodes[i], err = f.open(ctx, demoURL, true); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, nodes[i].Close()) }()
	}
	capture := cmp.Or(f.Capture, os.Getenv("WEFT_CAPTURE"))
	err = demo.Run(ctx, nodes[0], nodes[1], demoURL, demo.Options{
		Brief: capture != "",
		Connected: func(a, b string) {
			fmt.Fprintf(out, "Node A (%s) is connected to node B (%s).\n", a, b)
			fmt.Fprint(out, "Each has its own software adapter; they exchange RoCEv2 packets over loopback.\n\n")
		},
		Report: func(step demo.Step) { printStep(out, step) },
	})
	if err != nil {
		return err
	}
	a, b := nodes[0].Counters(), nodes[1].Counters()
	fmt.Fprintf(out, "\nEvery result was right. That took %d packets, of which %d were sent again.\n",
		a.PacketsSent+b.PacketsSent, a.Retransmitted+b.Retransmitted)
	if capture != "" {
		fmt.Fprintf(out, "The packets are in %s, which Wireshark can read.\n", capture)
	}
	fmt.Fprintln(out, "Next: 'weft bench' measures properly, and 'weft ping' reaches another machine.")
	return nil
}

var lessons = map[fabric.Op]struct{ name, text string }{
	fabric.OpSend:     {"send", "A sends a message, and B receives it into a buffer of B's choice."},
	fabric.OpWrite:    {"write", "A puts data straight into B's memory. B's program makes no call."},
	fabric.OpRead:     {"read", "A takes data straight from B's memory, again with no call by B."},
	fabric.OpFetchAdd: {"atomic", "A adds 1 to a counter in B's memory and learns its old value, in one step."},
}

func printStep(out io.Writer, step demo.Step) {
	lesson := lessons[step.Op]
	fmt.Fprintf(out, "%-7s %s\n%-7s ok: %d checked, latency %s", lesson.name, lesson.text, "", step.Checked, formatTime(step.Latency))
	if step.Bytes > 0 {
		fmt.Fprintf(out, ", bandwidth %s", formatRate(step.Bytes, step.Time))
	}
	fmt.Fprintln(out)
}
