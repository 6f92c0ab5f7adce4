package main

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weft-rdma/weft/internal/test/apirecord"
)

// outputs are the types that the commands encode as JSON.
var outputs = map[string]any{
	"weft info --json":               devicesJSON{},
	"weft info --json (hints)":       offersJSON{},
	"weft bench --json":              resultJSON{},
	"weft lab --report":              nodesJSON{},
	"weft trace --json (event)":      eventJSON{},
	"weft trace --json (connection)": connectionJSON{},
	"weft trace --json (summary)":    summaryJSON{},
	"weft version --json":            versionJSON{},
}

func TestTheCommandsKeepToTheirRecord(t *testing.T) {
	root := rootCommand()
	root.InitDefaultCompletionCmd() // cobra adds it only as it runs
	lines := describeCommand(root)
	for command, output := range outputs {
		lines = append(lines, describeJSON(command+" has ", reflect.TypeOf(output))...)
	}
	apirecord.Keep(t, "../../api/commands.txt", lines)
}

func describeCommand(c *cobra.Command) (lines []string) {
	if c.Hidden {
		return nil
	}
	name := c.CommandPath()
	lines = append(lines, name)
	for _, alias := range c.Aliases {
		lines = append(lines, name+" is also "+alias)
	}
	c.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		lines = append(lines, fmt.Sprintf("%s --%s %s, by default %q", name, f.Name, cmp.Or(f.Value.Type(), "string"), f.DefValue))
		if f.Shorthand != "" {
			lines = append(lines, fmt.Sprintf("%s --%s is also -%s", name, f.Name, f.Shorthand))
		}
	})
	for _, sub := range c.Commands() {
		lines = append(lines, describeCommand(sub)...)
	}
	return lines
}

// describeJSON returns a line for each value in the JSON of a type, with its path as jq writes that.
func describeJSON(path string, t reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || kind == reflect.String:
		return []string{path + " string"}
	case kind == reflect.Bool:
		return []string{path + " boolean"}
	case kind == reflect.Slice || kind == reflect.Map:
		return describeJSON(path+"[]", t.Elem())
	case kind != reflect.Struct:
		return []string{path + " number"}
	}
	for f := range t.Fields() {
		options := strings.Split(f.Tag.Get("json"), ",")
		switch key := cmp.Or(options[0], f.Name); {
		case f.Anonymous && options[0] == "":
			lines = append(lines, describeJSON(path, f.Type)...)
		case f.IsExported() && key != "-":
			if slices.Contains(options, "omitzero") || slices.Contains(options, "omitempty") {
				key += "?"
			}
			lines = append(lines, describeJSON(path+"."+key, f.Type)...)
		}
	}
	return lines
}
