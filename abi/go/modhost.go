// Package modhost lets you write a mod in Go. Build it with GOOS=wasip1 GOARCH=wasm and
// -buildmode=c-shared, and list its events and calls under "modhost" in its manifest.
//
//	func init() {
//		modhost.On("tool.call", modhost.Object{"tool": "Bash"}, guard)
//	}
//
//	func guard(run *modhost.Run, e modhost.Value) (any, error) {
//		if command, _ := e.Get("command").Text(); strings.Contains(command, "sudo") {
//			return modhost.Object{"deny": "Run it without sudo."}, nil
//		}
//		return run.Pass()
//	}
package modhost

// Object is a JSON object, as encoding/json has it.
type Object = map[string]any

// A Func is a hook or a catch handler. Its result may be an Object, a Value, or anything else that
// encoding/json can write. An error or a panic fails it, and the mod stays.
type Func func(run *Run, e Value) (any, error)

// Options are those that the mod was loaded with. They are not known yet in init.
var Options Object

// A Hook is one call of On.
type Hook struct {
	pattern      string
	matcher      Object
	run, handler Func
}

var hooks []*Hook

// On adds a hook, inside those added before it. Call it from init. The matcher may be nil.
func On(pattern string, matcher Object, run Func) *Hook {
	hook := &Hook{pattern: pattern, matcher: matcher, run: run}
	hooks = append(hooks, hook)
	return hook
}

// Catch sets the handler that answers if the hook fails.
func (hook *Hook) Catch(handler Func) { hook.handler = handler }

// An Error is the rejection of Next or Call.
type Error struct {
	Name, Message, Code string
	nextID              uint64
}

func (err *Error) Error() string { return err.Name + ": " + err.Message }

// A Run is one invocation of a hook. Each has a goroutine of its own.
type Run struct {
	// Context is {event, origin, budgetMs}. A catch handler's also has error and called.
	Context Object

	id     uint64
	waits  map[uint64]chan reply
	tail   []any  // The message that ends the run, if the hook returns Pass or Rewrite.
	nextID uint64 // That of its latest `next`.
	ended  bool
	passed bool // It ended by Pass.
	moves  int  // How often it has ended or begun to wait.
}

// Pass gives the event to the rest of the chain, and answers with whatever comes back. Use it as
// `return run.Pass()`. This is the fastest way.
func (run *Run) Pass() (any, error) {
	run.tail = []any{"tail", run.id}
	return nil, nil
}

// Rewrite is Pass with another event.
func (run *Run) Rewrite(e any) (any, error) {
	run.tail = []any{"tail", run.id, e}
	return nil, nil
}

// Next gives the event to the rest of the chain, and waits for the result.
func (run *Run) Next() (Value, error) { return run.ask("next") }

// NextWith is Next with another event.
func (run *Run) NextWith(e any) (Value, error) { return run.ask("next", nil, e) }

// Call calls a method of $, as in run.Call("store.set", "key", 1). The manifest must list it.
func (run *Run) Call(name string, arguments ...any) (Value, error) {
	return run.ask("call", name, append([]any{}, arguments...))
}
