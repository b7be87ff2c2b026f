package schema

// A Protobuf schema comes as a .proto file, or as a FileDescriptorProto in base64, which Confluent's Python, .NET and Go clients send.
// A descriptor is printed as text and then treated like any other, so whatever is accepted can be stored as text and parsed again.
//
// A payload names its message by its position among its siblings, and clients disagree over whether the entry of a map is one.
// It is for those who work from a descriptor, and so the Java client spells each entry out as a message with the option map_entry.
// It is not for those who work from a text with map<K, V>. One rule serves both: a position is that in the descriptor, and the
// entries that a text does not spell out come last there. The canonical text spells out an entry only if a message follows it.

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// rootFileName is what Confluent's registry calls the schema's own file.
const rootFileName = "default"

func (s *Schema) parseProtobuf(ctx context.Context, dependencies []dependency) error {
	c := protobufCompiler{ctx: ctx, texts: map[string]string{}, files: new(protoregistry.Files), linked: map[string]linker.File{}}
	for _, d := range dependencies {
		c.texts[d.name] = d.text
	}
	file, err := c.compile(rootFileName, s.Text)
	if err != nil {
		return err
	}
	s.Protobuf = file
	if s.canonical, err = formatProtobuf(file, false); err != nil {
		return err
	}
	s.normalized, err = formatProtobuf(file, true)
	return err
}

func serializeProtobuf(file protoreflect.FileDescriptor) string {
	// This cannot fail, because the descriptor has been checked and nothing in it is required.
	encoded, _ := proto.MarshalOptions{Deterministic: true, AllowPartial: true}.Marshal(protodesc.ToFileDescriptorProto(file))
	return base64.StdEncoding.EncodeToString(encoded)
}

// A protobufCompiler compiles a file and those that it imports.
type protobufCompiler struct {
	ctx         context.Context
	texts       map[string]string // of the references, by name
	files       *protoregistry.Files
	linked      map[string]linker.File // the same files, as the linker wants them
	importing   []string
	linkedBytes int
}

func (c *protobufCompiler) compile(name, text string) (protoreflect.FileDescriptor, error) {
	// No .proto file is valid base64, since each statement has a semicolon or a brace.
	if encoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text)); err == nil {
		if text, err = c.decompile(name, encoded); err != nil {
			return nil, err
		}
	}
	if err := checkProtobufText(text); err != nil {
		return nil, err
	}
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	spelledOut := takeMapEntryOptions(tree)
	usesMeta := qualifyMetaOptions(tree)
	parsed, err := parser.ResultFromAST(tree, true, handler)
	if err != nil {
		return nil, err
	}
	descriptor := parsed.FileDescriptorProto()
	if err := checkNames(descriptor); err != nil {
		return nil, err
	}
	if usesMeta && !slices.Contains(descriptor.Dependency, confluentMeta) {
		// Kafka Connect and ksqlDB use Confluent's options without importing them.
		descriptor.Dependency = append(descriptor.Dependency, confluentMeta)
	}
	if err := c.link(parsed, handler); err != nil {
		return nil, err
	}
	arrangeMessages(parsed, descriptor.MessageType, spelledOut)
	nameMapEntries(descriptor.MessageType, protoreflect.FullName(descriptor.GetPackage()))

	// The linker's own descriptors keep the syntax tree alive, and are slower to decode with.
	return protodesc.NewFile(descriptor, c.files)
}

// decompile returns the text of a FileDescriptorProto.
func (c *protobufCompiler) decompile(name string, encoded []byte) (string, error) {
	if len(encoded) == 0 {
		return "", errors.New("the schema is empty")
	}
	descriptor := new(descriptorpb.FileDescriptorProto)
	decoder := proto.UnmarshalOptions{RecursionLimit: maxProtobufDepth, Resolver: new(protoregistry.Types)}
	if err := decoder.Unmarshal(encoded, descriptor); err != nil {
		return "", fmt.Errorf("neither a .proto file nor a FileDescriptorProto in base64: %w", err)
	}
	if err := checkNames(descriptor); err != nil {
		return "", err
	}
	descriptor.Name = &name
	descriptor.SourceCodeInfo = nil
	nameMapEntries(descriptor.MessageType, protoreflect.FullName(descriptor.GetPackage()))
	if _, err := c.importAll(descriptor); err != nil {
		return "", err
	}
	file, err := protodesc.NewFile(descriptor, c.files)
	if err != nil {
		return "", err
	}
	return formatProtobuf(file, false)
}

func (c *protobufCompiler) link(parsed parser.Result, handler *reporter.Handler) error {
	imports, err := c.importAll(parsed.FileDescriptorProto())
	if err != nil {
		return err
	}
	// Each file has a table of symbols of its own. In a shared one, it would clash with the descriptor of it that later files import.
	var symbols linker.Symbols
	linked, err := linker.Link(parsed, imports, &symbols, handler)
	if err != nil {
		return err
	}
	if _, err := options.InterpretOptions(linked, handler); err != nil {
		return err
	}
	return linked.ValidateOptions(handler, &symbols)
}

func (c *protobufCompiler) importAll(descriptor *descriptorpb.FileDescriptorProto) (linker.Files, error) {
	name := descriptor.GetName()
	switch {
	case slices.Contains(c.importing, name):
		return nil, fmt.Errorf("the imports form a cycle through %q", name)
	case len(c.importing) > maxReferenceDepth:
		return nil, fmt.Errorf("a chain of imports is longer than %d", maxReferenceDepth)
	}
	c.importing = append(c.importing, name)
	defer func() { c.importing = c.importing[:len(c.importing)-1] }()

	var imports linker.Files
	reachable := 0
	for _, path := range descriptor.Dependency {
		file, err := c.importFile(path)
		if err != nil {
			return nil, fmt.Errorf("import %.200q: %w", path, err)
		}
		imports = append(imports, file)
		reachable += countPublic(file)
		if reachable > maxImports {
			return nil, fmt.Errorf("a file has more than %d imports, with those that they make public", maxImports)
		}
	}
	seen := map[string]bool{}
	for _, file := range imports {
		c.countLinked(file, seen)
	}
	if c.linkedBytes > maxLinkedBytes {
		return nil, fmt.Errorf("the imports have more than %d bytes, if each is counted for every file that depends on it", maxLinkedBytes)
	}
	return imports, c.ctx.Err()
}

func (c *protobufCompiler) countLinked(file protoreflect.FileDescriptor, seen map[string]bool) {
	if seen[file.Path()] {
		return
	}
	seen[file.Path()] = true
	c.linkedBytes += len(c.texts[file.Path()])
	for _, imported := range all(file.Imports()) {
		c.countLinked(imported.FileDescriptor, seen)
	}
}

func (c *protobufCompiler) importFile(path string) (linker.File, error) {
	if linked := c.linked[path]; linked != nil {
		return linked, nil
	}
	file, err := c.find(path)
	if err != nil {
		return nil, err
	}
	var imports linker.Files
	for i := range file.Imports().Len() {
		imported, err := c.importFile(file.Imports().Get(i).Path())
		if err != nil {
			return nil, err
		}
		imports = append(imports, imported)
	}
	if err := c.files.RegisterFile(file); err != nil {
		return nil, err
	}
	c.linked[path], err = linker.NewFile(file, imports)
	return c.linked[path], err
}

// find returns an imported file. A reference takes the place of a built-in file, except for google/protobuf's, which the others import.
func (c *protobufCompiler) find(path string) (protoreflect.FileDescriptor, error) {
	text, referenced := c.texts[path]
	if file := googleFile(path); file != nil && (!referenced || strings.HasPrefix(path, "google/protobuf/")) {
		return file, nil
	}
	if !referenced {
		text = confluentFile(path)
	}
	if text == "" {
		return nil, errors.New("no reference has that name, and the file is not built in")
	}
	return c.compile(path, text)
}

// takeMapEntryOptions removes `option map_entry`, which the compiler refuses, and returns the messages in which it was true.
func takeMapEntryOptions(tree *ast.FileNode) map[ast.Node]bool {
	entries := map[ast.Node]bool{}
	var visit func(message *ast.MessageNode)
	visit = func(message *ast.MessageNode) {
		message.Decls = slices.DeleteFunc(message.Decls, func(element ast.MessageElement) bool {
			if nested, ok := element.(*ast.MessageNode); ok {
				visit(nested)
			}
			option, ok := element.(*ast.OptionNode)
			if !ok || len(option.Name.Parts) != 1 || option.Name.Parts[0].Value() != "map_entry" {
				return false
			}
			entries[message] = option.Val.Value() == ast.Identifier("true")
			return true
		})
	}
	for _, element := range tree.Decls {
		if message, ok := element.(*ast.MessageNode); ok {
			visit(message)
		}
	}
	return entries
}

// qualifyMetaOptions gives Confluent's options a leading dot, and reports whether there are any. Its registry knows them
// by name, even in a package such as io.confluent.x, where Protobuf's own rules would look elsewhere.
func qualifyMetaOptions(tree *ast.FileNode) (found bool) {
	visit := func(option *ast.FieldReferenceNode) error {
		name := strings.TrimPrefix(string(option.Name.AsIdentifier()), ".")
		if option.IsExtension() && isMetaOption(name) {
			option.Name = ast.NewIdentNode("."+name, option.Name.Start())
			found = true
		}
		return nil
	}
	_ = ast.Walk(tree, &ast.SimpleVisitor{DoVisitFieldReferenceNode: visit}) // Only visit could make it fail.
	return found
}

// arrangeMessages marks the entries that the text spelled out, and puts last the messages that it only implied: other entries, and groups.
func arrangeMessages(parsed parser.Result, messages []*descriptorpb.DescriptorProto, spelledOut map[ast.Node]bool) {
	var declared, implied []*descriptorpb.DescriptorProto
	for _, message := range messages {
		arrangeMessages(parsed, message.NestedType, spelledOut)
		node, ok := parsed.MessageNode(message).(*ast.MessageNode)
		if !ok {
			implied = append(implied, message)
			continue
		}
		if spelledOut[node] {
			message.Options = &descriptorpb.MessageOptions{MapEntry: new(true)}
		}
		declared = append(declared, message)
	}
	copy(messages, append(declared, implied...))
}

// nameMapEntries gives the entry of each map the name that protoc would, on which the library insists.
// Confluent's Java client calls the entry of a field m mEntry, where protoc calls it MEntry.
func nameMapEntries(messages []*descriptorpb.DescriptorProto, scope protoreflect.FullName) {
	for _, message := range messages {
		name := scope.Append(protoreflect.Name(message.GetName()))
		nameMapEntries(message.NestedType, name)

		prefix := "." + string(name) + "."
		entries := map[string]*descriptorpb.DescriptorProto{}
		for _, nested := range message.NestedType {
			if nested.GetOptions().GetMapEntry() {
				entries[prefix+nested.GetName()] = nested
			}
		}
		for _, field := range message.Field {
			if entry := entries[field.GetTypeName()]; entry != nil {
				entry.Name = new(defaultJSONName(protoreflect.Name("_"+field.GetName())) + "Entry")
				field.TypeName = new(prefix + entry.GetName())
			}
		}
	}
}
