package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weft-rdma/weft/internal/link/faults"
)

// listFlags are the flags that take a list with commas.
var listFlags = []string{"faults", "caps", "cpus"}

// guardFlags keeps what is typed for the flags of a command, and of those under it, from being
// dropped in silence. With pflag alone, the second use of a flag replaces the first.
func guardFlags(command *cobra.Command) {
	command.Flags().VisitAll(func(f *pflag.Flag) {
		switch _, repeats := f.Value.(pflag.SliceValue); {
		case repeats || f.Value.Type() == "bool":
		case slices.Contains(listFlags, f.Name):
			f.Value = &listValue{Value: f.Value}
		default:
			f.Value = &singleValue{Value: f.Value}
		}
	})
	if command.Flags().Lookup("faults") != nil {
		command.Args = withoutStrayFaults(command.Args)
	}
	for _, sub := range command.Commands() {
		guardFlags(sub)
	}
}

// A listValue joins the lists that its flag is given.
type listValue struct {
	pflag.Value
	lists []string
}

func (v *listValue) Set(list string) error {
	if list != "" {
		v.lists = append(v.lists, list)
	}
	return v.Value.Set(strings.Join(v.lists, ","))
}

// A singleValue refuses a second value that differs from the first.
type singleValue struct {
	pflag.Value
	given bool
}

func (v *singleValue) Set(text string) error {
	first := v.String()
	if err := v.Value.Set(text); err != nil {
		return err
	}
	if v.given && v.String() != first {
		return fmt.Errorf("it is already %q, and takes one value: give it once", first)
	}
	v.given = true
	return nil
}

// withoutStrayFaults adds to check the refusal of a fault that a space has made an argument.
func withoutStrayFaults(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) (err error) {
		if check != nil {
			err = check(command, args)
		}
		suspects := args
		if err == nil { // the later ones may be files, or a program's own
			suspects = args[:min(len(args), 1)]
		}
		flag := command.Flags().Lookup("faults")
		for _, arg := range suspects {
			if _, notFaults := faults.Parse(arg); flag.Changed && notFaults == nil && strings.Contains(arg, "=") {
				return usagef("%q is not part of --faults: join faults with commas and no spaces, as in --faults %s,%s",
					arg, strings.TrimSuffix(flag.Value.String(), ","), arg)
			}
		}
		return err
	}
}
