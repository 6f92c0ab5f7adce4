package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/base/clock"
	"github.com/weft-rdma/weft/internal/tool/transfer"
)

func sendCommand() *cobra.Command {
	var f deviceFlags
	command := &cobra.Command{
		Use:   "send URL PATH...",
		Short: "Copy files and folders to 'weft recv'",
		Long: "Each PATH arrives under the name that 'cp -R' would give it, with its permissions\n" +
			"and time. The status is 0 only if the receiver has confirmed everything.",
		Example: "  weft send 192.0.2.1:7471 notes.txt photos",
		Args:    operands("URL", "PATH..."),
		RunE: func(command *cobra.Command, args []string) error {
			return f.withDomain(command.Context(), args[0], false, func(domain *fabric.Domain) error {
				return sendPaths(command, domain, args[0], args[1:])
			})
		},
	}
	f.register(command)
	return command
}

func sendPaths(command *cobra.Command, domain *fabric.Domain, url string, paths []string) error {
	plan, err := transfer.Scan(command.Context(), paths)
	if err != nil {
		return err
	}
	for _, path := range plan.Skipped {
		warn(command, "skipping %s: it is not a file, a folder or a symbolic link", transfer.Printable(path))
	}
	bar := newProgressBar(command)
	start := clock.Now()
	summary, err := transfer.Send(command.Context(), domain, url, plan, transfer.SendOptions{
		Progress: bar.update,
		Waiting:  func() { warn(command, "waiting: the receiver is busy with other senders") },
	})
	bar.erase()
	if err != nil {
		return err
	}
	fmt.Fprintln(command.OutOrStdout(), "sent", formatSummary(summary, clock.Now().Sub(start)))
	if len(plan.Skipped) > 0 {
		return fmt.Errorf("skipped %s; all else was copied", plural(len(plan.Skipped), "special file"))
	}
	return nil
}
