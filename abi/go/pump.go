// The guest's side of the ABI: a step wakes a run's goroutine, and lets it go as far as it can.

package modhost

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"unsafe"
)

const (
	kindStart, kindResolve, kindReject, kindAbort, kindLoad = 0, 1, 2, 5, 8

	handlerMode  = 2
	turnsPerStep = 100
	retryMs      = 2
)

type reply struct {
	value Value
	err   *Error
}

var (
	input, output []byte

	lock   sync.Mutex // Guards what follows, and each run's waits, ended and moves.
	runs   = map[uint64]*Run{}
	queued [][]byte
	lastID uint64

	errEnded = &Error{Name: "AbortError", Message: "the run has ended", Code: "aborted"}
)

func send(message ...any) { queued = append(queued, must(encode(message...))) }

func newID() uint64 {
	lock.Lock()
	defer lock.Unlock()
	lastID++
	return lastID
}

// ask sends [kind, run, id, fields...] and waits for the reply.
func (run *Run) ask(kind string, fields ...any) (Value, error) {
	id, wait := newID(), make(chan reply, 1)
	message, err := encode(append([]any{kind, run.id, id}, fields...)...)
	if err != nil {
		return Value{}, err
	}
	lock.Lock()
	if run.ended {
		wait <- reply{err: errEnded}
	} else {
		run.waits[id] = wait
		run.moves++
		queued = append(queued, message)
		if kind == "next" {
			run.nextID = id
		}
	}
	lock.Unlock()
	got := <-wait
	if got.err == nil {
		return Value{got.value.data, id}, nil
	}
	if kind == "next" && got.err != errEnded {
		got.err.nextID = id
	}
	return Value{}, got.err
}

func (run *Run) fill(id uint64, got reply) {
	lock.Lock()
	defer lock.Unlock()
	if wait := run.waits[id]; wait != nil {
		delete(run.waits, id)
		wait <- got
	}
}

// end sends the run's answer, unless it has one already, and gives up what it waits for.
func (run *Run) end(answer ...any) {
	message := must(encode(answer...))
	lock.Lock()
	defer lock.Unlock()
	if run.ended {
		return
	}
	run.ended = true
	run.moves++
	delete(runs, run.id)
	queued = append(queued, message)
	for id, wait := range run.waits {
		send("close", id)
		wait <- reply{err: errEnded}
	}
	run.waits = nil
}

func (run *Run) perform(hook Func, e Value) {
	defer func() {
		if cause := recover(); cause != nil {
			fmt.Fprintf(os.Stderr, "panic: %v\n%s", cause, debug.Stack())
			run.end("throw", run.id, "panic", valid(fmt.Sprint(cause)))
		}
	}()
	result, err := hook(run, e)
	if rejection, ok := err.(*Error); ok {
		run.end("throw", run.id, rejection.Name, rejection.Message, "", rejection.nextID)
	} else if err != nil {
		run.end("throw", run.id, "Error", valid(err.Error()))
	} else if value, _ := result.(Value); value.nextID != 0 && value.nextID == run.nextID {
		run.end("relay", run.id)
	} else if result != nil {
		run.end("return", run.id, result)
	} else if run.tail != nil {
		run.end(run.tail...)
		run.passed = len(run.tail) == 2
	} else {
		run.end("return", run.id)
	}
}

// valid replaces bytes that are not UTF-8, which would break the whole reply.
func valid(text string) string { return string([]rune(text)) }

// advance lets goroutines take turns until the run ends or waits for the host. One that sleeps, or
// wants a lock that another run holds, gets a timer, since nothing runs between steps.
func (run *Run) advance(movesBefore int) {
	for turn := 0; turn < turnsPerStep && run.moves == movesBefore; turn++ {
		runtime.Gosched()
	}
	timer := newID()
	lock.Lock()
	defer lock.Unlock()
	if !run.ended && len(run.waits) == 0 {
		send("timer", run.id, timer, retryMs)
	}
}

func number(value Value) uint64 {
	number, _ := value.Number()
	return uint64(number)
}

func load(id uint64, program Value) {
	Options, _ = program.Get("options").Any().(Object)
	table := []Object{}
	for _, hook := range hooks {
		spec := Object{"pattern": hook.pattern, "matcher": hook.matcher, "catches": hook.handler != nil}
		table = append(table, spec)
	}
	lock.Lock()
	defer lock.Unlock()
	send("hooks", table)
	send("return", id)
}

func start(id uint64, fields []Value) *Run {
	hook := hooks[number(fields[0])]
	function := hook.run
	if number(fields[1]) == handlerMode {
		function = hook.handler
	}
	run := &Run{Context: fields[2].Any().(Object), id: id, waits: map[uint64]chan reply{}}
	lock.Lock()
	defer lock.Unlock()
	runs[id] = run
	go run.perform(function, fields[3])
	return run
}

func serve(kind, id uint64, fields []Value) {
	lock.Lock()
	run := runs[id]
	lock.Unlock()
	if run == nil {
		return
	}
	moves := run.moves
	switch kind {
	case kindResolve:
		run.fill(number(fields[0]), reply{value: fields[1]})
	case kindReject:
		text := func(key string) string { value, _ := fields[1].Get(key).Text(); return value }
		run.fill(number(fields[0]), reply{err: &Error{text("name"), text("message"), text("code"), 0}})
	case kindAbort:
		run.end("return", id)
		runtime.Gosched() // So that it unwinds, and frees what it holds.
	}
	run.advance(moves)
}

//go:wasmexport modhost_reserve
func reserve(size uint32) unsafe.Pointer {
	input = nil // So that a collection can free it for the new one.
	input = make([]byte, size)
	return unsafe.Pointer(&input[0])
}

//go:wasmexport modhost_step
func step(size uint32) uint64 {
	output = nil
	parts := slices.Collect(Value{data: string(input[:size])}.parts)
	passed := false
	switch kind, id, fields := number(parts[0]), number(parts[1]), parts[4:]; kind {
	case kindLoad:
		load(id, fields[0])
	case kindStart:
		run := start(id, fields)
		run.advance(0)
		passed = run.passed
	default:
		serve(kind, id, fields)
	}
	lock.Lock()
	defer lock.Unlock()
	if passed && len(queued) == 1 {
		output = []byte("p")
	} else {
		header := binary.BigEndian.AppendUint32([]byte{0xdd}, uint32(len(queued)))
		output = bytes.Join(append([][]byte{header}, queued...), nil)
	}
	queued = nil
	return uint64(uintptr(unsafe.Pointer(&output[0])))<<32 | uint64(len(output))
}
