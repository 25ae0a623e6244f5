// An author's own types go through encoding/json, so that their tags and methods mean what they do
// everywhere else. The msgpack library's reflection wraps integers around, and ignores both.

package modhost

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Decode fills a value of your own, as json.Unmarshal would. A key that differs from a field's name
// only in case is an error, since the hook would otherwise check a value that the tool ignores.
func (v Value) Decode(target any) error {
	var out jsonWriter
	if err := out.write(v, reflect.TypeOf(target)); err != nil {
		return err
	}
	return json.Unmarshal(out.text, target)
}

// MarshalJSON lets a Value be a part of anything that the mod sends.
func (v Value) MarshalJSON() ([]byte, error) {
	var out jsonWriter
	err := out.write(v, nil)
	return out.text, err
}

// UnmarshalJSON lets a Value be a field of what Decode fills.
func (v *Value) UnmarshalJSON(text []byte) error {
	data, err := encodeOne(json.RawMessage(text))
	*v = Value{data: string(data)}
	return err
}

// Format prints it as JSON. There is no String method, which would be mistaken for Text.
func (v Value) Format(out fmt.State, _ rune) { out.Write(must(v.MarshalJSON())) }

type jsonWriter struct {
	text   []byte
	fields map[reflect.Type]map[string]reflect.Type
}

// write adds what a target of this type reads of the value. With nil, that is all of it.
func (out *jsonWriter) write(v Value, target reflect.Type) error {
	if v.IsObject() {
		return out.writeObject(v, plain(target))
	}
	if v.IsArray() {
		itemType := inside(plain(target))
		out.text = append(out.text, '[')
		for item := range v.Items() {
			if err := out.write(item, itemType); err != nil {
				return err
			}
			out.text = append(out.text, ',')
		}
		out.close(']')
	} else if text, ok := v.Text(); ok {
		out.quote(text)
	} else if number, ok := v.Number(); !ok {
		out.text = append(out.text, must(json.Marshal(v.Any()))...)
	} else if isInteger(number) {
		out.text = strconv.AppendInt(out.text, int64(number), 10)
	} else {
		out.text = strconv.AppendFloat(out.text, number, 'g', -1, 64)
	}
	return nil
}

func (out *jsonWriter) writeObject(v Value, target reflect.Type) error {
	fields := out.fieldsOf(target)
	out.text = append(out.text, '{')
	for key, field := range v.Entries() {
		fieldType, isRead := fields[key]
		if fields == nil {
			fieldType = inside(target)
		} else if !isRead {
			for name := range fields {
				if strings.EqualFold(name, key) {
					const text = "the key %q differs only in case from the field %q; give each field a json tag that is exactly its key"
					return fmt.Errorf(text, key, name)
				}
			}
			continue
		}
		out.quote(key)
		out.text = append(out.text, ':')
		if err := out.write(field, fieldType); err != nil {
			return err
		}
		out.text = append(out.text, ',')
	}
	out.close('}')
	return nil
}

// quote makes one copy of a text, where json.Marshal would make three.
func (out *jsonWriter) quote(text string) {
	out.text = append(slices.Grow(out.text, len(text)+len(text)/16+64), '"')
	start := 0 // Of a run of bytes that need no escape, which is copied at once.
	for index, each := range []byte(text) {
		if each >= ' ' && each != '"' && each != '\\' {
			continue
		}
		if start < index {
			out.text = append(out.text, text[start:index]...)
		}
		start = index + 1
		if at := strings.IndexByte("\"\\\n\r\t", each); at >= 0 {
			out.text = append(out.text, '\\', `"\nrt`[at])
		} else {
			out.text = fmt.Appendf(out.text, `\u%04x`, each)
		}
	}
	out.text = append(append(out.text, text[start:]...), '"')
}

func (out *jsonWriter) close(bracket byte) {
	out.text = append(bytes.TrimSuffix(out.text, []byte(",")), bracket)
}

// fieldsOf gives a struct's fields by their keys, and nil for any other type.
func (out *jsonWriter) fieldsOf(target reflect.Type) map[string]reflect.Type {
	if target == nil || target.Kind() != reflect.Struct {
		return nil
	}
	if known := out.fields[target]; known != nil {
		return known
	}
	if out.fields == nil {
		out.fields = map[reflect.Type]map[string]reflect.Type{}
	}
	fields, own := map[string]reflect.Type{}, map[string]reflect.Type{}
	out.fields[target] = fields
	for index := range target.NumField() {
		field := target.Field(index)
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		if name == "" && field.Anonymous && out.fieldsOf(plain(field.Type)) != nil {
			maps.Copy(fields, out.fieldsOf(plain(field.Type)))
		} else if name == "" && field.IsExported() {
			own[field.Name] = field.Type
		} else if name != "" && tag != "-" {
			own[name] = field.Type
		}
	}
	maps.Copy(fields, own)
	return fields
}

// plain gives the type behind any pointers, or nil if it decodes itself.
func plain(target reflect.Type) reflect.Type {
	for target != nil && target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	if target == nil || reflect.PointerTo(target).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	return target
}

// inside gives the type of a collection's items, and nil for any other type.
func inside(target reflect.Type) reflect.Type {
	if target != nil {
		switch target.Kind() {
		case reflect.Slice, reflect.Array, reflect.Map:
			return target.Elem()
		}
	}
	return nil
}

// isInteger says whether a float can cross as an integer, which it was if it came as one.
func isInteger(number float64) bool {
	return number == math.Trunc(number) && math.Abs(number) < 1<<53
}

// putJSON adds the first value of a text that json.Marshal made, and gives the rest of that text.
func (out packer) putJSON(text []byte) []byte {
	switch text[0] {
	case '[', '{':
		return out.putJSONParts(text)
	case '"':
		end := 1
		for ; text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
		}
		check(out.EncodeString(unquoted(text[:end+1])))
		return text[end+1:]
	}
	end := bytes.IndexAny(text, ",]}")
	if end < 0 {
		end = len(text)
	}
	word := string(text[:end])
	if word == "null" {
		check(out.EncodeNil())
	} else if word == "true" || word == "false" {
		check(out.EncodeBool(word == "true"))
	} else if integer, err := strconv.ParseInt(word, 10, 64); err == nil {
		check(out.EncodeInt(integer))
	} else if integer, err := strconv.ParseUint(word, 10, 64); err == nil {
		check(out.EncodeUint(integer))
	} else {
		number, _ := strconv.ParseFloat(word, 64) // The host refuses an infinity.
		check(out.EncodeFloat64(number))
	}
	return text[end:]
}

func (out packer) putJSONParts(text []byte) []byte {
	code, partsEach := msgpcode.Array32, 1
	if text[0] == '{' {
		code, partsEach = msgpcode.Map32, 2
	}
	start, parts := out.data.Len(), 0
	out.data.Write([]byte{code, 0, 0, 0, 0}) // Wide, so that its count can be filled in last.
	for text = text[1:]; text[0] != ']' && text[0] != '}'; parts++ {
		text = out.putJSON(bytes.TrimLeft(text, ",:"))
	}
	binary.BigEndian.PutUint32(out.data.Bytes()[start+1:], uint32(parts/partsEach))
	return text[1:]
}

func unquoted(literal []byte) (text string) {
	if bytes.IndexByte(literal, '\\') < 0 {
		return string(literal[1 : len(literal)-1])
	}
	check(json.Unmarshal(literal, &text))
	return text
}
