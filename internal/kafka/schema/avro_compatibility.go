package schema

import (
	"cmp"
	"slices"
	"strings"
)

// avroComparison applies "Schema Resolution" from Avro's specification. Like Confluent's registry, it ignores logical types.
// A path is made of the names of the reader's fields.
type avroComparison struct {
	comparison[*avroType]
}

func avroProblems(reader, writer *avroType) problems {
	var c avroComparison
	return c.conclude(c.types(reader, writer))
}

func (c *avroComparison) types(reader, writer *avroType) problems {
	return c.compare(reader, writer, c.resolve)
}

func (c *avroComparison) resolve(reader, writer *avroType) problems {
	var found problems
	switch {
	case writer.kind == "union":
		for _, branch := range writer.branches {
			found.add(c.types(reader, branch))
		}
	case reader.kind == "union":
		return c.someBranch(reader, writer)
	case reader.kind != writer.kind && !promotes(writer.kind, reader.kind):
		return problemf("TYPE_MISMATCH", "the reader's %s cannot read the writer's %s", reader.describe(), writer.describe())
	case reader.element != nil:
		found.add(c.types(reader.element, writer.element), elementKey(reader.kind))
	case reader.name != "":
		return c.named(reader, writer)
	}
	return found
}

func (c *avroComparison) someBranch(reader, writer *avroType) problems {
	var closest problems
	for _, branch := range reader.branches {
		if !c.spend(1 + len(branch.aliases)) {
			return nil
		}
		if !namesMatch(branch, writer) {
			continue
		}
		found := c.types(branch, writer)
		if len(found) == 0 {
			return nil
		}
		if branch.kind == writer.kind {
			closest = found
		}
	}
	found := problemf("MISSING_UNION_BRANCH", "no branch of the reader's union can read the writer's %s", writer.describe())
	found.add(closest)
	return found
}

func (c *avroComparison) named(reader, writer *avroType) problems {
	c.spend(len(reader.aliases) + len(reader.symbols) + len(writer.symbols))
	var found problems
	if !namesMatch(reader, writer) {
		found = problemf("NAME_MISMATCH", "the reader's %s has neither the name of the writer's %s nor an alias for it",
			reader.describe(), writer.describe())
	}
	if reader.size != writer.size {
		found.add(problemf("FIXED_SIZE_MISMATCH", "the reader's %s has %d bytes, and the writer's has %d",
			reader.describe(), reader.size, writer.size))
	}
	if missing := missingFrom(reader.symbols, writer.symbols); len(missing) > 0 && !reader.written.has("default") {
		found.add(problemf("MISSING_ENUM_SYMBOLS", "the reader's %s has no default, and lacks the writer's symbols %.200s",
			reader.describe(), strings.Join(missing, ", ")))
	}
	found.add(c.fields(reader, writer))
	return found
}

func (c *avroComparison) fields(reader, writer *avroType) problems {
	c.spend(len(writer.fields))
	written := make(map[string]*avroType, len(writer.fields))
	for _, field := range writer.fields {
		written[field.name] = field.typ
	}

	var found problems
	for _, field := range reader.fields {
		c.spend(1 + len(field.aliases))
		counterpart := written[field.name]
		for _, alias := range field.aliases {
			counterpart = cmp.Or(counterpart, written[alias])
		}
		switch {
		case counterpart != nil:
			found.add(c.types(field.typ, counterpart), field.name)
		case !field.written.has("default"):
			found.add(problemf("READER_FIELD_MISSING_DEFAULT_VALUE",
				"the reader's field %.200q has no default value, and the writer lacks the field", field.name), field.name)
		}
	}
	return found
}

// namesMatch reports whether two types have the same name but for the namespace, or the reader has an alias for the writer.
// Types that have no names match.
func namesMatch(reader, writer *avroType) bool {
	_, readerName := splitName(reader.name)
	_, writerName := splitName(writer.name)
	return readerName == writerName || slices.Contains(reader.aliases, writer.name)
}

// promotes reports whether a value of one primitive type can be read as another.
func promotes(from, to string) bool {
	switch from {
	case "int":
		return to == "long" || to == "float" || to == "double"
	case "long":
		return to == "float" || to == "double"
	case "float":
		return to == "double"
	case "string":
		return to == "bytes"
	case "bytes":
		return to == "string"
	default:
		return false
	}
}

func (t *avroType) describe() string {
	return strings.TrimSpace(t.kind + " " + t.name)
}
