package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/fabric"
	"github.com/weft-rdma/weft/internal/tool/units"
)

// hintFlags are the hints of package fabric.
type hintFlags struct {
	hints fabric.Hints
	size  sizeFlag
}

func (f *hintFlags) register(command *cobra.Command) {
	flags, h := command.Flags(), &f.hints
	flags.TextVar(&h.Type, "type", fabric.MSG, "hint: the `TYPE` of endpoint: msg, rdm or dgram")
	flags.TextVar(&h.Capabilities, "caps", fabric.Capabilities(0), "hint: the `LIST` of capabilities needed, such as tagged,atomic")
	flags.BoolVar(&h.Native, "native", false, "hint: refuse what weft would emulate")
	flags.Var(&f.size, "size", "hint: the longest message")
	flags.StringVar(&h.Device, "device", "", "hint: the kind of device, its local address, or both as a `URL`")
	flags.StringVar(&h.Peer, "peer", "", "hint: the `HOST` or URL that must be reached")
}

func hasHints(command *cobra.Command) bool {
	given := command.Flags().NFlag()
	return given > 1 || given == 1 && !command.Flags().Changed("json")
}

// discover prints the devices that meet the hints, and why the others do not.
func (f *hintFlags) discover(command *cobra.Command, asJSON bool) error {
	f.hints.MaxMessage = int(f.size)
	found, refused, err := fabric.Discover(command.Context(), f.hints)
	switch {
	case errors.Is(err, fabric.ErrInvalid):
		return usageError{err}
	case errors.Is(err, errors.ErrUnsupported):
		err = errors.New("no device meets the hints") // the reasons are in the results
	case err != nil:
		return err
	}
	if !asJSON {
		return errors.Join(printOffers(command.OutOrStdout(), found, refused), err)
	}
	encoder := json.NewEncoder(command.OutOrStdout())
	encoder.SetIndent("", "  ")
	offers := offersJSON{Found: []offerJSON{}, Refused: append([]fabric.Refusal{}, refused...)}
	for _, info := range found {
		offers.Found = append(offers.Found, offerJSON{info, capabilityNames(info.Native), capabilityNames(info.Emulated)})
	}
	return errors.Join(encoder.Encode(offers), err)
}

func printOffers(out io.Writer, found []fabric.Info, refused []fabric.Refusal) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, info := range found {
		if i == 0 {
			fmt.Fprintln(table, "BEST FIRST\tTYPE\tMESSAGE\tNATIVE\tEMULATED")
		}
		fmt.Fprintf(table, "%s\t%v\t%s\t%s\t%s\n", info.URL, info.Type, units.FormatSize(info.MaxMessage),
			cmp.Or(info.Native.String(), "-"), cmp.Or(info.Emulated.String(), "-"))
	}
	if len(found) > 0 && len(refused) > 0 {
		fmt.Fprintln(table)
	}
	for i, r := range refused {
		if i == 0 {
			fmt.Fprintln(table, "REFUSED\tREASON")
		}
		fmt.Fprintf(table, "%s\t%s\n", r.URL, r.Reason)
	}
	return table.Flush()
}
