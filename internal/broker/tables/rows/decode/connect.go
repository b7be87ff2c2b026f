package decode

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/yarder-project/yarder/internal/broker/tables/rows/tape"
)

const (
	connectPrefix  = "org.apache.kafka.connect.data."
	connectDecimal = connectPrefix + "Decimal"
	debeziumTime   = "io.debezium.time."
)

// connectLogical returns the logical type that Kafka Connect or Debezium means by a schema's name, or nil.
func connectLogical(name string, stored tape.Kind, parameter func(name string) string) *logical {
	switch stored {
	case tape.Int, tape.Long:
		return connectNumber(name)
	case tape.String:
		return connectText(name)
	case tape.Binary:
		scale, err := strconv.Atoi(parameter("scale"))
		if name != connectDecimal || err != nil {
			return nil
		}
		precision, err := strconv.Atoi(parameter("connect.decimal.precision"))
		if err != nil {
			precision = tape.MaxPrecision
		}
		return decimal(precision, scale)
	case tape.Struct:
		if name == "io.debezium.data.VariableScaleDecimal" {
			return variableDecimal()
		}
	}
	return nil
}

func connectNumber(name string) *logical {
	switch name {
	case connectPrefix + "Date", debeziumTime + "Date":
		return dateInDays()
	case connectPrefix + "Time", debeziumTime + "Time":
		return timeIn(tape.Time, time.Millisecond)
	case debeziumTime + "MicroTime":
		return timeIn(tape.Time, time.Microsecond)
	case debeziumTime + "NanoTime":
		return timeIn(tape.Time, time.Nanosecond)
	case connectPrefix + "Timestamp":
		return timeIn(tape.TimestampTZ, time.Millisecond)
	case debeziumTime + "Timestamp":
		return timeIn(tape.Timestamp, time.Millisecond)
	case debeziumTime + "MicroTimestamp":
		return timeIn(tape.Timestamp, time.Microsecond)
	case debeziumTime + "NanoTimestamp":
		return timeIn(tape.Timestamp, time.Nanosecond)
	default:
		return nil
	}
}

func connectText(name string) *logical {
	switch name {
	case debeziumTime + "ZonedTimestamp":
		return withInfinity(rfc3339Timestamp())
	case debeziumTime + "IsoTimestamp":
		return withInfinity(timeAsText(tape.Timestamp, time.RFC3339))
	case debeziumTime + "IsoDate":
		return rfc3339Date()
	case debeziumTime + "ZonedTime", debeziumTime + "IsoTime":
		return rfc3339Time()
	case "io.debezium.data.Uuid":
		return uuidAsText()
	default:
		return nil
	}
}

// withInfinity lets a timestamp be one of PostgreSQL's infinities, which become the numbers that its JDBC driver has for them.
func withInfinity(finite *logical) *logical {
	return &logical{of: finite.of, convert: func(t *tape.Tape, v tape.Value) error {
		switch string(v[0].Data) {
		case "infinity":
			v[0].Number = 9223372036825200000
		case "-infinity":
			v[0].Number = -9223372036832400000
		default:
			return finite.convert(t, v)
		}
		return nil
	}}
}

// readJSON reads JSON that has no schema in a registry. Connect's JsonConverter may have put one beside the payload.
func (d *Decoder) readJSON(data []byte) error {
	if err := parseJSON(&d.out, data); err != nil {
		return err
	}
	if !isConnectWrapper(d.out.Nodes) {
		return nil
	}
	described := d.out.Nodes.Member("schema")
	payload := d.out.Nodes.Member("payload")
	step := &jsonStep{of: tape.Of(tape.JSON), stored: tape.Of(tape.JSON)}
	if !described.IsNull() {
		p, err := d.plans.get(planKey{text: string(described[0].Data)}, func(b *budget) (plan, error) {
			return compileConnect(described, b)
		})
		if err != nil {
			return nil //nolint:nilerr // It only looks like the wrapper, and is taken as plain JSON.
		}
		step = p.(*jsonStep)
	}
	d.raw, d.out = d.out, d.raw
	d.out.Reset(len(data))
	return step.convert(d, nil, payload)
}

func isConnectWrapper(v tape.Value) bool {
	described := v.Member("schema")
	payload := v.Member("payload")
	if described == nil || payload == nil || len(v) != 1+len(described)+len(payload) {
		return false
	}
	return described.IsNull() || described.Member("type").Is(tape.String) && described.Member("optional").Is(tape.Boolean)
}

// connectKind returns the kind of one of Connect's types. JsonConverter and Confluent's converters name the floats differently.
func connectKind(name string) tape.Kind {
	switch name {
	case "boolean":
		return tape.Boolean
	case "int8", "int16", "int32":
		return tape.Int
	case "int64":
		return tape.Long
	case "float", "float32":
		return tape.Float
	case "double", "float64":
		return tape.Double
	case "string":
		return tape.String
	case "bytes":
		return tape.Binary
	case "struct":
		return tape.Struct
	case "array":
		return tape.List
	case "map":
		return tape.Map
	default:
		return tape.Null
	}
}

// compileConnect compiles a schema as JsonConverter writes it.
func compileConnect(described tape.Value, b *budget) (*jsonStep, error) {
	if err := b.spend(); err != nil {
		return nil, err
	}
	kind := connectKind(described.Member("type").Text())
	s := newJSONStep(kind)
	var err error
	switch kind {
	case tape.Null:
		err = errors.New("the type is not one of Connect's")
	case tape.Struct:
		err = s.addConnectFields(described.Member("fields"), b)
	case tape.List:
		s.element, err = compileConnect(described.Member("items"), b)
	case tape.Map:
		if s.key, err = compileConnect(described.Member("keys"), b); err == nil {
			s.element, err = compileConnect(described.Member("values"), b)
		}
	}
	if err != nil {
		return nil, err
	}
	if s.key != nil && (s.key.of.Kind.IsNested() || s.key.of.Kind == tape.JSON) {
		return newJSONStep(tape.JSON), nil
	}
	s.linkTypes()
	s.setConnectName(described.Member("name").Text(), described.Member("parameters"))
	return s, nil
}

func (s *jsonStep) addConnectFields(fields tape.Value, b *budget) error {
	for described := range fields.Members() {
		name := described.Member("field").Text()
		if _, repeated := s.byName[name]; repeated {
			return fmt.Errorf("the field %q is repeated", name)
		}
		step, err := compileConnect(described, b)
		if err != nil {
			return err
		}
		s.addField(name, step)
	}
	return nil
}

func (s *jsonStep) setConnectName(name string, parameters tape.Value) {
	l := connectLogical(name, s.stored.Kind, func(name string) string { return parameters.Member(name).Text() })
	if l == nil {
		return
	}
	s.setLogical(l)
	s.isDecimal = name == connectDecimal
	// connectLogical has checked the scale of a decimal, and no other type has one.
	s.scale, _ = strconv.Atoi(parameters.Member("scale").Text())
}
