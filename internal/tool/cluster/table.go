package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/weft-rdma/weft/internal/tool/units"
)

// A document is a TOML file, with the first mistake that was found in it.
type document struct {
	text    []byte
	offsets map[string]uint32 // of each table and key, by a path such as "link.0.loss"
	floats  map[string]string // as they were typed, by the same paths
	err     error
}

// A table reads the keys of one table, whatever their letter case, and with - for _.
type table struct {
	*document
	path   string
	values map[string]any
	asked  []string
}

func spelling(key string) string { return strings.ReplaceAll(strings.ToLower(key), "-", "_") }

func join(path string, key any) string { return strings.TrimPrefix(fmt.Sprint(path, ".", key), ".") }

func parseTOML(text []byte) (*table, error) {
	var values map[string]any
	if err := toml.Unmarshal(text, &values); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := syntax.Position()
			return nil, fmt.Errorf("line %d: %s", line, explain(text, line, column, err))
		}
		return nil, err
	}
	d := &document{text: text, offsets: map[string]uint32{}, floats: map[string]string{}}
	d.locate()
	return d.table("", values), nil
}

// locate notes where each table and key is.
func (d *document) locate() {
	var parser unstable.Parser
	parser.Reset(d.text)
	section, counts := "", map[string]int{}
	for parser.NextExpression() {
		e := parser.Expression()
		if e.Kind == unstable.KeyValue {
			path, _ := d.noteKey(section, e)
			d.noteInline(path, e.Value())
			continue
		}
		path, offset := d.noteKey("", e)
		if e.Kind == unstable.ArrayTable {
			counts[path]++
			path = join(path, counts[path]-1)
			d.note(path, offset)
		}
		section = path
	}
}

// noteKey notes each part of the dotted key of e, and returns the last.
func (d *document) noteKey(parent string, e *unstable.Node) (path string, offset uint32) {
	path = parent
	for keys := e.Key(); keys.Next(); d.note(path, offset) {
		path, offset = join(path, spelling(string(keys.Node().Data))), keys.Node().Raw.Offset
	}
	if e.Kind == unstable.KeyValue && e.Value().Kind == unstable.Float {
		d.floats[path] = string(e.Value().Data)
	}
	return path, offset
}

// noteInline notes the keys of an inline table, or of an array of them. A lab has nothing deeper.
func (d *document) noteInline(path string, value *unstable.Node) {
	for i, items := 0, value.Children(); items.Next(); i++ {
		switch item := items.Node(); item.Kind {
		case unstable.KeyValue:
			d.noteKey(path, item)
		case unstable.InlineTable:
			d.note(join(path, i), item.Raw.Offset)
			d.noteInline(join(path, i), item)
		default:
		}
	}
}

func (d *document) note(path string, offset uint32) {
	if _, known := d.offsets[path]; !known {
		d.offsets[path] = offset
	}
}

func (d *document) table(path string, values map[string]any) *table {
	t := &table{document: d, path: path, values: map[string]any{}}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if _, twice := t.values[spelling(key)]; twice {
			t.fail(spelling(key), "%.40q is there in two spellings", key)
		}
		t.values[spelling(key)] = values[key]
	}
	return t
}

// fail notes a mistake at a key or, if that is not there, at the table.
func (t *table) fail(key, format string, args ...any) {
	path := join(t.path, key)
	offset, found := t.offsets[path]
	for !found && path != "" {
		path = path[:max(0, strings.LastIndex(path, "."))]
		offset, found = t.offsets[path]
	}
	if t.err == nil {
		t.err = fmt.Errorf("line %d: %w", 1+bytes.Count(t.text[:offset], []byte("\n")), fmt.Errorf(format, args...))
	}
}

// get returns a key's value, or nil, and makes the key a known one.
func (t *table) get(key string) any {
	if !slices.Contains(t.asked, key) {
		t.asked = append(t.asked, key)
	}
	return t.values[key]
}

// done refuses the keys that nobody asked for.
func (t *table) done() {
	for _, key := range slices.Sorted(maps.Keys(t.values)) {
		if !slices.Contains(t.asked, key) {
			t.fail(key, "there is no key %.40q here: there are %s", key, strings.Join(t.asked, ", "))
		}
	}
}

// word returns a number or a string as text, if the key is there.
func (t *table) word(key string) (string, bool) {
	value := t.get(key)
	return t.asWord(key, value), value != nil
}

func (t *table) asWord(key string, value any) string {
	switch value := value.(type) {
	case string:
		return strings.TrimSpace(value)
	case float64:
		if typed := t.floats[join(t.path, key)]; units.HasThousands(typed) { // TOML has made 1 of 1.000
			return strings.ReplaceAll(typed, "_", "")
		}
		if value == math.Trunc(value) && math.Abs(value) < 1<<53 {
			return strconv.FormatInt(int64(value), 10)
		}
		return fmt.Sprint(value)
	case int64:
		return fmt.Sprint(value)
	case nil:
	default:
		t.fail(key, "%s must be one number or text", key)
	}
	return ""
}

// read parses a key into target, if it is there.
func read[T any](t *table, key string, target *T, parse func(string) (T, error)) bool {
	text, given := t.word(key)
	if given {
		var err error
		if *target, err = parse(text); err != nil {
			t.fail(key, "%s: %w", key, err)
		}
	}
	return given
}

// list returns an array, or a lone value as an array of one.
func (t *table) list(key string) []any {
	switch value := t.get(key).(type) {
	case nil:
		return nil
	case []any:
		if len(value) == 0 {
			t.fail(key, "%s is empty", key)
		}
		return value
	default:
		return []any{value}
	}
}

func isTable(value any) bool {
	_, is := value.(map[string]any)
	return is
}

// each calls visit with each table under key, which has one or an array of at most limit.
func (t *table) each(key string, limit int, visit func(*table)) {
	items := t.list(key)
	if len(items) > limit {
		t.fail(key, "there are %d of %s, and the limit is %d", len(items), key, limit)
		return
	}
	_, isArray := t.values[key].([]any)
	for i, item := range items {
		values, ok := item.(map[string]any)
		if !ok {
			t.fail(key, "%s must be a table, which starts with the line [[%[1]s]]", key)
			return
		}
		path := join(t.path, key)
		if isArray {
			path = join(path, i)
		}
		inner := t.table(path, values)
		visit(inner)
		inner.done()
	}
}
