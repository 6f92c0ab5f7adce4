package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/internal/host/address"
	"github.com/weft-rdma/weft/internal/tool/forward"
	"github.com/weft-rdma/weft/sdp"
	"github.com/weft-rdma/weft/verbs"
)

const (
	tcpScheme  = "tcp"
	maxStreams = 1 << 17
)

type forwardFlags struct {
	deviceFlags
	forward.Forwarder
}

func forwardCommand() *cobra.Command {
	f := forwardFlags{Forwarder: forward.Forwarder{Limit: 8192, Drain: 2 * time.Second}}
	command := &cobra.Command{
		Use:   "forward FROM TO",
		Short: "Carry TCP streams over RDMA",
		Long: "Listens at FROM, and joins each connection to a new one to TO. One of the two is\n" +
			"tcp://host:port and the other an RDMA URL, over which the stream goes by SDP.\n" +
			"Anyone who can reach FROM can reach TO: there is no authentication and no encryption.",
		Example: "  weft forward iwarp://0.0.0.0:7471 tcp://127.0.0.1:80      # beside the server\n" +
			"  weft forward tcp://127.0.0.1:8080 iwarp://192.0.2.1:7471  # beside the client",
		Args: operands("FROM", "TO"),
		RunE: f.run,
	}
	command.Flags().Var((*countFlag)(&f.Limit), "max-streams", "carry at most `N` streams at once, and let others wait")
	command.Flags().Var((*timeFlag)(&f.Drain), "drain", "after a signal, how long open streams may go on before they are reset")
	f.register(command)
	return command
}

func (f *forwardFlags) run(command *cobra.Command, args []string) error {
	from, to, err := f.parse(args)
	if err != nil {
		return usageError{err}
	}
	rdma := from
	if from.Scheme == tcpScheme {
		rdma = to
	}
	device, err := f.open(command.Context(), rdma.String(), rdma == from)
	if err != nil {
		return err
	}
	listener, url, err := listenAt(from, device)
	if err == nil {
		announce(command, url)
		f.Dial, f.Report = dialerOf(to, device), func(err error) { warn(command, "%v", err) }
		err = f.Serve(command.Context(), listener)
	}
	return errors.Join(err, device.Close())
}

func (f *forwardFlags) parse(args []string) (from, to address.URL, err error) {
	from, err1 := address.Parse(args[0])
	to, err2 := address.Parse(args[1])
	switch err = cmp.Or(err1, err2, from.NeedPort(), to.NeedPort()); {
	case err != nil:
	case (from.Scheme == tcpScheme) == (to.Scheme == tcpScheme):
		err = errors.New("one of FROM and TO must be tcp://host:port, and the other an RDMA URL such as iwarp://host:port")
	case to.Port == 0:
		err = errors.New("port 0 is only for listening: give TO the port of its listener")
	case f.Limit < 1 || f.Limit > maxStreams:
		err = errors.New("--max-streams must be from 1 to " + strconv.Itoa(maxStreams))
	}
	return from, to, err
}

// tcpAddress keeps to weft's rule that no host means loopback.
func tcpAddress(u address.URL) string {
	return net.JoinHostPort(cmp.Or(u.Host, "127.0.0.1"), strconv.Itoa(int(u.Port)))
}

func listenAt(u address.URL, device *verbs.Device) (_ net.Listener, url string, _ error) {
	if u.Scheme == tcpScheme {
		network := "tcp"
		if net.ParseIP(u.Host).To4() != nil { // or 0.0.0.0 would take IPv6 too
			network = "tcp4"
		}
		listener, err := net.Listen(network, tcpAddress(u))
		if err != nil {
			return nil, "", err
		}
		return listener, tcpScheme + "://" + listener.Addr().String(), nil
	}
	listener, err := (&sdp.ListenConfig{Config: sdp.Config{Device: device}}).Listen(u.String())
	if err != nil {
		return nil, "", err
	}
	return listener, listener.URL(), nil
}

func dialerOf(u address.URL, device *verbs.Device) func(context.Context) (net.Conn, error) {
	if u.Scheme == tcpScheme {
		dialer := net.Dialer{Timeout: 25 * time.Second}
		return func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", tcpAddress(u)) }
	}
	dialer := sdp.Dialer{Config: sdp.Config{Device: device}}
	return func(ctx context.Context) (net.Conn, error) { return dialer.Dial(ctx, u.String()) }
}
