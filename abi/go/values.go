package modhost

import (
	"bytes"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A Value is an event, a result or a part of one. It is kept as the msgpack that it came as, and
// read in place: as maps, a large one would take fifty times the memory. What is missing is null.
type Value struct {
	data   string
	nextID uint64 // That of the request that this answers, or 0.
}

// header gives the bytes of the first item's header and of its text, and how many items lie
// directly inside it.
func header(data string) (size, text, inside int) {
	number := func(size int) (n int) {
		for _, each := range []byte(data[1 : 1+size]) {
			n = n<<8 | int(each)
		}
		return n
	}
	switch code := data[0]; {
	case msgpcode.IsFixedString(code):
		return 1, int(code & msgpcode.FixedStrMask), 0
	case msgpcode.IsFixedMap(code):
		return 1, 0, 2 * int(code&msgpcode.FixedMapMask)
	case msgpcode.IsFixedArray(code):
		return 1, 0, int(code & msgpcode.FixedArrayMask)
	case msgpcode.IsString(code):
		width := 1 << (code - msgpcode.Str8)
		return 1 + width, number(width), 0
	case code == msgpcode.Array16, code == msgpcode.Array32:
		width := 2 << (code - msgpcode.Array16)
		return 1 + width, 0, number(width)
	case code == msgpcode.Map16, code == msgpcode.Map32:
		width := 2 << (code - msgpcode.Map16)
		return 1 + width, 0, 2 * number(width)
	case code >= msgpcode.Float && code <= msgpcode.Int64:
		return 1 + 1<<(code&3), 0, 0
	}
	return 1, 0, 0
}

// parts gives an array's items, or an object's keys and values in turn.
func (v Value) parts(yield func(Value) bool) {
	size, _, left := header(v.data)
	for rest := v.data[size:]; left > 0; left-- {
		end := len(rest)
		if left > 1 {
			end = 0
			for pending := 1; pending > 0; pending-- {
				size, text, inside := header(rest[end:])
				end, pending = end+size+text, pending+inside
			}
		}
		if !yield(Value{data: rest[:end]}) {
			return
		}
		rest = rest[end:]
	}
}

func (v Value) code() byte {
	if v.data == "" {
		return msgpcode.Nil
	}
	return v.data[0]
}

func (v Value) IsNull() bool { return v.code() == msgpcode.Nil }

func (v Value) IsArray() bool {
	code := v.code()
	return msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32
}

func (v Value) IsObject() bool {
	code := v.code()
	return msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
}

// IsTrue says whether it is the boolean true.
func (v Value) IsTrue() bool { return v.code() == msgpcode.True }

// Text gives a string, and whether it is one.
func (v Value) Text() (string, bool) {
	if !msgpcode.IsString(v.code()) {
		return "", false
	}
	size, _, _ := header(v.data)
	return v.data[size:], true
}

// Number gives any number, and whether it is one.
func (v Value) Number() (float64, bool) {
	code := v.code()
	if msgpcode.IsFixedNum(code) {
		return float64(int8(code)), true
	}
	if code < msgpcode.Float || code > msgpcode.Int64 {
		return 0, false
	}
	decoder := msgpack.GetDecoder()
	defer msgpack.PutDecoder(decoder)
	decoder.Reset(strings.NewReader(v.data))
	return must(decoder.DecodeFloat64()), true
}

// Get gives the field of an object, then that field's field, and so on.
func (v Value) Get(keys ...string) Value {
	if len(keys) == 0 {
		return v
	}
	for key, field := range v.Entries() {
		if key == keys[0] {
			return field.Get(keys[1:]...)
		}
	}
	return Value{}
}

// Items gives an array's items.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if v.IsArray() {
			v.parts(yield)
		}
	}
}

// Entries gives an object's keys and values.
func (v Value) Entries() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if !v.IsObject() {
			return
		}
		key, hasKey := "", false
		for part := range v.parts {
			if hasKey = !hasKey; hasKey {
				key, _ = part.Text()
			} else if !yield(key, part) {
				return
			}
		}
	}
}

// Any decodes all of it, as encoding/json would: to nil, bool, float64, string, []any and Object.
func (v Value) Any() any {
	if text, ok := v.Text(); ok {
		return text
	}
	switch {
	case v.IsArray():
		items := []any{}
		for item := range v.Items() {
			items = append(items, item.Any())
		}
		return items
	case v.IsObject():
		object := Object{}
		for key, field := range v.Entries() {
			object[key] = field.Any()
		}
		return object
	case v.IsNull():
		return nil
	}
	if number, ok := v.Number(); ok {
		return number
	}
	return v.IsTrue()
}

// With gives a copy of an object, with this field set. It panics if the value cannot be encoded.
func (v Value) With(key string, value any) Value {
	fields, isSet := []any{}, false
	for name, field := range v.Entries() {
		if name == key {
			fields, isSet = append(fields, name, value), true
		} else {
			fields = append(fields, name, field)
		}
	}
	if !isSet {
		fields = append(fields, key, value)
	}
	out := newPacker()
	out.data.Grow(len(v.data) + 256)
	check(out.EncodeMapLen(len(fields) / 2))
	for _, field := range fields {
		check(out.put(field))
	}
	return Value{data: out.data.String()}
}

type packer struct {
	*msgpack.Encoder
	data *bytes.Buffer
}

func newPacker() packer {
	data := new(bytes.Buffer)
	return packer{msgpack.NewEncoder(data), data}
}

// put adds what json.Marshal would write. The cases only save it time and memory.
func (out packer) put(value any) error {
	switch value := value.(type) {
	case nil:
		return out.EncodeNil()
	case Value:
		if value.IsNull() {
			return out.EncodeNil()
		}
		_, err := out.data.WriteString(value.data)
		return err
	case string:
		return out.EncodeString(value)
	case uint64:
		return out.EncodeUint(value)
	case float64:
		if isInteger(value) {
			return out.EncodeInt(int64(value))
		}
		return out.EncodeFloat64(value)
	case []any:
		return putItems(out, value)
	case []Value:
		return putItems(out, value)
	case []Object:
		return putItems(out, value)
	case Object:
		return out.putObject(value)
	}
	text, err := json.Marshal(value)
	if err == nil {
		out.data.Grow(len(text))
		out.putJSON(text)
	}
	return err
}

func putItems[T any](out packer, items []T) error {
	if items == nil {
		return out.EncodeNil()
	}
	check(out.EncodeArrayLen(len(items)))
	for _, item := range items {
		if err := out.put(item); err != nil {
			return err
		}
	}
	return nil
}

func (out packer) putObject(object Object) error {
	if object == nil {
		return out.EncodeNil()
	}
	check(out.EncodeMapLen(len(object)))
	for _, key := range slices.Sorted(maps.Keys(object)) {
		check(out.EncodeString(key))
		if err := out.put(object[key]); err != nil {
			return err
		}
	}
	return nil
}

func encodeOne(value any) ([]byte, error) {
	out := newPacker()
	err := out.put(value)
	return out.data.Bytes(), err
}

func encode(message ...any) ([]byte, error) { return encodeOne(message) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
