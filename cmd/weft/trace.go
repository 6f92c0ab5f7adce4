package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/internal/link/capture"
	"github.com/weft-rdma/weft/internal/tool/trace"
	"github.com/weft-rdma/weft/internal/tool/trace/dissect"
	"github.com/weft-rdma/weft/internal/tool/trace/page"
)

type traceFlags struct {
	html          string
	json, summary bool
}

func traceCommand() *cobra.Command {
	var f traceFlags
	command := &cobra.Command{
		Use:   "trace [flags] CAPTURE",
		Short: "Explain a packet capture, operation by operation",
		Long: "Reads RoCE, InfiniBand and iWARP from a pcap or pcapng file, which may be compressed by gzip,\n" +
			"or from standard input if CAPTURE is -. Tells how each connection was set up, each operation\n" +
			"with its size and time, each retransmission, and why a connection failed.",
		Example: "  weft demo --faults loss=0.05 --capture demo.pcapng\n  weft trace demo.pcapng\n  weft trace --html demo.html demo.pcapng",
		Args:    operands("CAPTURE"),
		RunE:    func(command *cobra.Command, args []string) error { return runTrace(command, &f, args[0]) },
	}
	flags := command.Flags()
	flags.StringVar(&f.html, "html", "", "write a page with a sequence diagram and a plot of throughput to `FILE`, and print only the summary")
	flags.BoolVar(&f.json, "json", false, "print one JSON object a line")
	flags.BoolVar(&f.summary, "summary", false, "print only the summary")
	return command
}

func runTrace(command *cobra.Command, f *traceFlags, path string) (err error) {
	if command.Flags().Changed("html") && (f.html == "" || f.html == "-") {
		return usagef("--html needs the name of a file")
	}
	input, title := os.Stdin, "standard input"
	if path != "-" {
		if input, err = os.Open(path); err != nil {
			return fileError(path, err)
		}
		defer input.Close()
		title = filepath.Base(path)
	}
	out := bufio.NewWriterSize(command.OutOrStdout(), 64<<10)
	packets, err := dissect.Open(liveReader{command.Context(), input, out})
	if err != nil {
		return fileError(path, err)
	}
	var printer tracePrinter = textPrinter{out}
	if f.json {
		printer = newJSONPrinter(out)
	}
	emit := printer.event
	if f.summary {
		emit = func(*trace.Event) {}
	}
	var html *page.Writer
	if f.html != "" {
		file, createErr := createPage(f.html, input)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		html = page.New(file)
		emit = html.Add
	}

	summary, readErr := trace.Tell(packets, emit)
	printer.summary(summary, readErr)
	if err = out.Flush(); html != nil {
		err = errors.Join(err, fileError(f.html, html.Finish(title, summary, traceWarnings(summary, readErr))))
	}
	return errors.Join(fileError(path, readErr), err)
}

// fileError names the file that err is about, once and in quotes.
func fileError(path string, err error) error {
	if err == nil {
		return nil
	}
	if wrapper, ok := errors.AsType[*os.PathError](err); ok && wrapper.Path == path {
		err = wrapper.Err
	}
	return fmt.Errorf("%q: %w", path, err)
}

// createPage makes a file that is as private as a capture, since it has its keys.
func createPage(path string, input *os.File) (*os.File, error) {
	target, _ := os.Stat(path) // nil, which is the same as no file, if there is none
	if source, err := input.Stat(); err == nil && os.SameFile(source, target) {
		return nil, usagef("--html names the capture itself")
	}
	file, err := capture.OpenPrivate(path, os.O_TRUNC)
	return file, fileError(path, err)
}

// A liveReader shows the story so far before it waits for more of a capture, and stops at an interrupt.
type liveReader struct {
	ctx   context.Context
	input io.Reader
	story *bufio.Writer
}

func (r liveReader) Read(b []byte) (int, error) {
	if err := r.story.Flush(); err != nil {
		return 0, err
	}
	type result struct {
		n   int
		err error
	}
	// A read of a pipe or a terminal cannot be cancelled, so it is left behind with a buffer of its own.
	buffer, done := make([]byte, len(b)), make(chan result, 1)
	go func() {
		n, err := r.input.Read(buffer)
		done <- result{n, err}
	}()
	select {
	case got := <-done:
		return copy(b, buffer[:got.n]), got.err
	case <-r.ctx.Done():
		return 0, errors.New("interrupted")
	}
}
