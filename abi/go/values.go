package modhost

import (
	"bytes"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

func encode(message ...any) ([]byte, error) {
	var out bytes.Buffer
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&out)
	encoder.SetCustomStructTag("json")
	encoder.SetSortMapKeys(true)
	encoder.UseCompactInts(true)
	encoder.UseCompactFloats(true)
	err := encoder.Encode(message)
	return out.Bytes(), err
}

// The library's own decoding gives each width of number another type, which a guard's type
// assertion would miss, and needs several times a long string's size to read it.
type decoder struct {
	*msgpack.Decoder
	data   []byte
	reader *bytes.Reader
}

func decode(data []byte) any {
	reader := bytes.NewReader(data)
	d := decoder{msgpack.GetDecoder(), data, reader}
	defer msgpack.PutDecoder(d.Decoder)
	d.Reset(reader)
	return d.value()
}

func (d decoder) value() any {
	switch code := must(d.PeekCode()); {
	case msgpcode.IsString(code):
		return d.text()
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		items := make([]any, must(d.DecodeArrayLen()))
		for index := range items {
			items[index] = d.value()
		}
		return items
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		count := must(d.DecodeMapLen())
		object := make(Object, count)
		for range count {
			key := d.text()
			object[key] = d.value()
		}
		return object
	case code == msgpcode.Nil, code == msgpcode.True, code == msgpcode.False:
		return must(d.DecodeInterface())
	default:
		return must(d.DecodeFloat64())
	}
}

func (d decoder) text() string {
	size := int64(must(d.DecodeBytesLen()))
	end := must(d.reader.Seek(size, io.SeekCurrent))
	return string(d.data[end-size : end])
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
