// The reading end of a streaming `next` or `$` call.
import { abortError, excused } from "./errors.js";
import { decode } from "./values.js";
import { close, outbox } from "./wire.js";

const ignore = () => {};

/**
 * Returns the async iterator that the mod reads, and the `feed` that the host's messages go to.
 * The caller sets `feed.id` once it has one.
 */
export function openStream() {
  const { promise: result, resolve, reject } = Promise.withResolvers();
  const chunks = [];
  const readers = [];
  let isAsked = true; // The first chunk comes unasked.
  let ending; // Gives what a reader gets after the last chunk.
  result.catch(ignore); // A reader that loops over the chunks sees the rejection there.

  function serve() {
    while (readers.length && chunks.length) readers.shift()({ value: chunks.shift(), done: false });
    while (readers.length && ending) {
      readers.shift()(ending());
      ending = finished;
    }
    if (readers.length && !isAsked) {
      isAsked = true;
      outbox.push(`["pull",${feed.id}]`);
    }
  }

  const feed = {
    id: 0,
    chunk(text) {
      isAsked = false;
      chunks.push(decode(text));
      serve();
    },
    resolve(value) {
      resolve(value);
      ending ??= () => ({ value, done: true });
      serve();
    },
    reject(error) {
      reject(error);
      ending ??= () => Promise.reject(error);
      serve();
    },
  };

  function stop() {
    close(feed.id);
    const error = abortError("the stream was closed before its end");
    excused.add(error);
    chunks.length = 0;
    ending = finished;
    feed.reject(error);
  }

  const stream = Object.freeze({
    result,
    next: () =>
      new Promise((reader) => {
        readers.push(reader);
        serve();
      }),
    async return(value) {
      stop();
      return { value, done: true };
    },
    async throw(error) {
      stop();
      throw error;
    },
    [Symbol.asyncIterator]: () => stream,
  });
  return { answer: stream, feed };
}

const finished = () => ({ value: undefined, done: true });

/** The same pair for an answer that comes whole. */
export function openPromise() {
  const feed = Promise.withResolvers();
  return { answer: feed.promise, feed };
}

/** The waiter that hands the answer to a call to its feed. */
export class Answer {
  constructor(feed) {
    this.feed = feed;
  }

  chunk(text) {
    this.feed.chunk?.(text);
  }

  resolve(text) {
    this.feed.resolve(decode(text));
  }

  reject(error) {
    this.feed.reject(error);
  }
}
