package schema

import (
	"context"
	"errors"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/twmb/avro"
)

// This file holds the simplest case of each function, until the files that replace it are written.

func (s *Schema) parseAvro(dependencies []dependency) (err error) {
	var names avro.SchemaCache
	for _, d := range dependencies {
		if _, err := names.Parse(d.text); err != nil {
			return err
		}
	}
	s.Avro, err = names.Parse(s.Text)
	return err
}

func (s *Schema) parseProtobuf(ctx context.Context, dependencies []dependency) error {
	sources := map[string]string{"default": s.Text}
	for _, d := range dependencies {
		sources[d.name] = d.text
	}
	resolver := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(sources)}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver)}
	files, err := compiler.Compile(ctx, "default")
	if err != nil {
		return err
	}
	s.Protobuf = files[0]
	return nil
}

func (s *Schema) parseJSON([]dependency) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(s.Text))
	if err != nil {
		return err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource("registry:///schema", document); err != nil {
		return err
	}
	s.JSON, err = compiler.Compile("registry:///schema")
	return err
}

// Canonical returns the text that Confluent's registry stores and returns.
func (s *Schema) Canonical() string { return s.Text }

// Normalized returns the text for normalize=true.
func (s *Schema) Normalized() string { return s.Text }

// Serialized returns the text for format=serialized.
func (s *Schema) Serialized() string { return s.Text }

// Incompatibilities returns the reasons why reader cannot read what writer wrote.
func Incompatibilities(reader, writer *Schema) []string {
	if reader.Avro != nil && writer.Avro != nil {
		if err := avro.CheckCompatibility(writer.Avro, reader.Avro); err != nil {
			return []string{err.Error()}
		}
	}
	return nil
}

// DecodeToJSON returns a payload as JSON, for people to read.
func (s *Schema) DecodeToJSON([]byte) ([]byte, error) { return nil, errors.ErrUnsupported }
