package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// printable escapes text, if a terminal would not just show it.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return text
	}
	quoted := strconv.QuoteToGraphic(text)
	return quoted[1 : len(quoted)-1]
}

var straightener = strings.NewReplacer("“", `"`, "”", `"`, "„", `"`, "‘", "'", "’", "'")

// isOddSpace reports whether r looks like a space, or like nothing, and is not one to TOML.
func isOddSpace(r rune) bool {
	return r > unicode.MaxASCII && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
}

// explain words a mistake of syntax on a line.
func explain(text []byte, number, column int, err error) string {
	lines := strings.Split(string(text), "\n")
	at := min(max(number, 1), len(lines)) - 1
	line := lines[at]
	if strings.HasPrefix(spelling(strings.TrimSpace(line)), "[[nodes]]") {
		return nodeTableHint
	}
	// Curly quotes and odd spaces may be part of a text. They are the mistake if it goes with them.
	mends := func(mended string) bool {
		lines[at] = mended
		syntax, fails := errors.AsType[*toml.DecodeError](toml.Unmarshal([]byte(strings.Join(lines, "\n")), new(map[string]any)))
		if !fails {
			return mended != line
		}
		next, _ := syntax.Position()
		return next > number
	}
	if mends(straightener.Replace(line)) {
		return `this has curly quotes, and TOML takes only straight ones: " or '`
	}
	// The parser would name a character by its first byte.
	found, _ := utf8.DecodeRuneInString(line[min(max(column-1, 0), len(line)):] + " ")
	if i := strings.IndexFunc(line, isOddSpace); i >= 0 && mends(strings.Join(strings.FieldsFunc(line, isOddSpace), " ")) {
		found, _ = utf8.DecodeRuneInString(line[i:])
	}
	switch {
	case found == '\u00a0' || found == '\u2007' || found == '\u202f':
		return fmt.Sprintf("this has a no-break space (%U): replace each in the file by a plain space", found)
	case isOddSpace(found):
		return fmt.Sprintf("this has an unusual space or an invisible character (%U): replace each in the file by a plain space", found)
	case strings.Contains(strings.TrimSuffix(line, "\r"), "\r"):
		return "this has a CR alone: save the file with lines that end in LF or CRLF"
	case strings.HasPrefix(line, "```"):
		return "this is Markdown's fence, not TOML: delete the line"
	case found == utf8.RuneError:
		return "this has a byte that is not UTF-8: save the file as UTF-8"
	case found > unicode.MaxASCII:
		return fmt.Sprintf("this has %q (%[1]U), which TOML takes only in quotes or a comment", found) + quotingHint([]byte(line))
	}
	return printable(strings.TrimPrefix(err.Error(), "toml: ")) + quotingHint([]byte(line))
}

// quotingHint guesses at the commonest mistake in TOML.
func quotingHint(line []byte) string {
	key, value, isPair := bytes.Cut(line, []byte("="))
	value, _, _ = bytes.Cut(value, []byte("#"))
	if value = bytes.TrimSpace(value); !isPair || len(value) == 0 || bytes.ContainsAny(value, `"'[{`) || toml.Unmarshal(append([]byte("a="), value...), new(any)) == nil {
		return ""
	}
	return fmt.Sprintf("; text needs quotes, as in %s = %.40q", printable(string(bytes.TrimSpace(key))), value)
}
