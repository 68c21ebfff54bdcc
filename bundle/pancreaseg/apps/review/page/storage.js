// State that outlives a page load, as JSON.

class JsonStorage {
  #storage;

  constructor(storage) {
    this.#storage = storage;
  }

  get(key, fallback = null) {
    return JSON.parse(this.#storage.getItem(key)) ?? fallback;
  }

  set(key, value) {
    this.#storage.setItem(key, JSON.stringify(value));
  }

  /** Return the value, and remove it. */
  pop(key) {
    const value = this.get(key);
    this.#storage.removeItem(key);
    return value;
  }
}

export const tabState = new JsonStorage(sessionStorage); // the verdict history, and the gallery's order and filter
export const preferences = new JsonStorage(localStorage); // the window preset, brush radius and uncertainty overlay
