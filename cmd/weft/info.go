package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/weft-rdma/weft/internal/tool/units"
	"github.com/weft-rdma/weft/verbs"
)

func infoCommand() *cobra.Command {
	var asJSON bool
	var hints hintFlags
	command := &cobra.Command{
		Use:   "info [--json] [HINTS]",
		Short: "List this machine's devices and what they can do",
		Long: `List this machine's devices and what they can do. With any hint, list those that
meet the hints, best first, as package fabric would, and why each other does not.`,
		Args: operands(),
		RunE: func(command *cobra.Command, _ []string) error {
			if hasHints(command) {
				return hints.discover(command, asJSON)
			}
			if asJSON {
				return printInfoJSON(command.OutOrStdout(), verbs.Discover())
			}
			return printInfo(command.OutOrStdout(), verbs.Discover())
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	hints.register(command)
	return command
}

func printInfoJSON(out io.Writer, found []verbs.Candidate) error {
	devices := []deviceJSON{}
	for _, c := range found {
		d := deviceJSON{
			URL: c.URL, Interface: c.Interface, Usable: c.Err == nil,
			Attributes: c.Attributes, Capabilities: capabilityNames(c.Attributes.Capabilities),
		}
		if c.Err != nil {
			d.Error = c.Err.Error()
		}
		// An empty list must not be null.
		d.Addrs = append([]netip.Addr{}, d.Addrs...)
		d.FastPaths, d.Notes = append([]string{}, d.FastPaths...), append([]string{}, d.Notes...)
		devices = append(devices, d)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(devicesJSON{devices})
}

func capabilityNames[Set interface {
	~uint32
	fmt.Stringer
}](set Set) []string {
	names := []string{}
	for bit := Set(1); bit != 0; bit <<= 1 {
		if set&bit != 0 {
			names = append(names, bit.String())
		}
	}
	return names
}

// printInfo gives each address one line, under what it has in common with others.
func printInfo(out io.Writer, found []verbs.Candidate) error {
	if len(found) == 0 {
		fmt.Fprintln(out, "no devices: no network interface is up and has an address")
	}
	var headings []string
	groups := map[string][]verbs.Candidate{}
	for _, c := range found {
		heading := describeKind(c.Attributes)
		if groups[heading] == nil {
			headings = append(headings, heading)
		}
		groups[heading] = append(groups[heading], c)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, heading := range headings {
		if i > 0 {
			fmt.Fprintln(table)
		}
		fmt.Fprintln(table, heading)
		printAddresses(table, groups[heading])
	}
	return table.Flush()
}

func describeKind(a verbs.Attributes) string {
	if a.MaxMessage == 0 && a.Capabilities == 0 { // there is no device, only a reason
		return a.Kind
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n%s  capabilities\t%v\n", a.Kind, describeAdapter(a), a.Capabilities)
	fmt.Fprintf(&b, "  a request\t%s in %d buffers, %d bytes inline\n", units.FormatSize(a.MaxMessage), a.MaxBuffers, a.MaxInline)
	fmt.Fprintf(&b, "  a queue\t%d requests, %d reads under way, %d completions\n", a.MaxDepth, a.MaxReads, a.MaxCompletions)
	fmt.Fprintf(&b, "  a device\t%d queue pairs, %d regions\n", a.MaxQueuePairs, a.MaxRegions)
	fmt.Fprintf(&b, "  private data\t%d bytes to connect, %d to accept, %d to reject\n", a.MaxConnectData, a.MaxAcceptData, a.MaxRejectData)
	return b.String()
}

func describeAdapter(a verbs.Attributes) string {
	if a.Adapter == "" {
		return ""
	}
	link := a.LinkState
	if a.Speed != 0 {
		link += fmt.Sprintf(", %v Gb/s", float64(a.Speed)/1000)
	}
	if a.LID != 0 {
		link += fmt.Sprintf(", LID %d", a.LID)
	}
	text := fmt.Sprintf("  adapter\t%s, %s\n  link\t%s\n", a.Adapter, cmp.Or(a.LinkLayer, "of an unknown link layer"), link)
	if len(a.GIDs) > 0 {
		text += fmt.Sprintf("  GIDs\t%s\n", strings.Trim(fmt.Sprint(a.GIDs), "[]"))
	}
	return text
}

// isAbsent reports whether c is only the reason why there is no device.
func isAbsent(c verbs.Candidate) bool { return c.Err != nil && strings.HasSuffix(c.URL, "://") }

func printAddresses(table io.Writer, group []verbs.Candidate) {
	if !isAbsent(group[0]) {
		fmt.Fprintln(table, "  URL\tINTERFACE\tMTU\tFAST PATHS")
	}
	var notes []string
	for _, c := range group {
		notes = append(notes, c.Attributes.Notes...)
		if isAbsent(c) {
			fmt.Fprintln(table, "  unusable:", c.Err)
			continue
		}
		state := cmp.Or(strings.Join(c.Attributes.FastPaths, ", "), "none")
		if c.Err != nil {
			state = "unusable: " + c.Err.Error()
		}
		fmt.Fprintf(table, "  %s\t%s\t%d\t%s\n", c.URL, cmp.Or(c.Interface, "-"), c.Attributes.MTU, state)
	}
	slices.Sort(notes)
	for _, note := range slices.Compact(notes) {
		fmt.Fprintln(table, "  note:", note)
	}
}
