// <tagcast-suggestions for="ID">: hashtag suggestions and "#" completion for a text area.
// It uses no shadow DOM, because the text area's ARIA attributes must refer to the options by id.
(() => {
  "use strict";
  const ELEMENT_NAME = "tagcast-suggestions";
  if (customElements.get(ELEMENT_NAME)) return;

  // Relative to this script, so that a proxy may serve tagcast under a path prefix.
  const DEFAULT_ENDPOINT = new URL("v1/suggest", document.currentScript?.src ?? location.origin);
  const DEBOUNCE_MS = 80;
  const REQUEST_TIMEOUT_MS = 10_000;
  const MAX_PREFIX_LENGTH = 200;
  const MAX_SHOWN_TAGS = 100; // The limit of `shown` in POST /v1/posts.
  const TAG_CHARACTERS = String.raw`\p{L}\p{M}\p{Nd}_\u200c\u200d\u05be\u05f3\u05f4\u30fb\u0f0b\u00b7`;
  const TAG_AT_END = new RegExp(`(?<![${TAG_CHARACTERS}&/])[#＃]([${TAG_CHARACTERS}]*)$`, "u");
  const TAG_CHARACTER_AT_START = new RegExp(`^[${TAG_CHARACTERS}]`, "u");
  const PUNCTUATION_AT_START = /^[\p{Pe}\p{Pf},.;:!?…、。，！？：；،؛؟]/u;

  // `:where` has no specificity, so any rule of the page overrides these.
  const styleSheet = new CSSStyleSheet();
  styleSheet.replaceSync(`
    :where(tagcast-suggestions:not([hidden])) { display: block; }
    :where(.tagcast-list) { display: flex; flex-wrap: wrap; gap: .4em; border-radius: .5em; }
    :where(.tagcast-option) {
      --accent: var(--tagcast-accent, #6366f1);
      display: flex; align-items: baseline; gap: .4em; box-sizing: border-box; max-width: 100%;
      padding: .3em .75em; border-radius: 1em; cursor: pointer; user-select: none;
      border: 1px solid color-mix(in srgb, var(--accent) 45%, transparent);
      background: color-mix(in srgb, var(--accent) 10%, transparent);
    }
    :where(.tagcast-option.tagcast-weak) { border: 1px dashed #8889; background: none; }
    :where(.tagcast-option:hover) { background: color-mix(in srgb, var(--accent) 20%, transparent); }
    :where(.tagcast-option[aria-selected=true]) { outline: 2px solid var(--accent); outline-offset: -1px; }
    :where(.tagcast-tag) { font-weight: 600; overflow-wrap: anywhere; }
    :where(.tagcast-weak .tagcast-tag) { font-weight: 400; }
    :where(.tagcast-reason, .tagcast-score, .tagcast-weak-label, .tagcast-status) { font-size: .85em; opacity: .75; }
    :where(.tagcast-status:not(:empty)) { margin-top: .5em; }
    :where(.tagcast-announcement) { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); }
    :where(tagcast-suggestions[details] .tagcast-list) { flex-direction: column; }
    :where(tagcast-suggestions[details] .tagcast-option) { flex-wrap: wrap; gap: .1em .5em; padding: .45em .75em; border-radius: .5em; }
    :where(.tagcast-score) { margin-inline-start: auto; font-variant-numeric: tabular-nums; }
    :where(.tagcast-reason) { flex-basis: 100%; }
  `);

  let idCount = 0;

  function createId() {
    return `tagcast-${++idCount}`;
  }

  function createElement(tagName, className, properties = {}) {
    return Object.assign(document.createElement(tagName), { className }, properties);
  }

  /** Returns the range of the hashtag that ends at the caret, and its `prefix`, or null. */
  function findTagAtCaret({ value, selectionStart, selectionEnd: end }) {
    if (selectionStart !== end) return null;
    const match = value.slice(Math.max(0, end - MAX_PREFIX_LENGTH - 2), end).match(TAG_AT_END);
    if (!match || match[1].length > MAX_PREFIX_LENGTH) return null;
    return { start: end - match[0].length, end, prefix: match[1] };
  }

  /** Returns the index of the suggestion that Enter should insert for `prefix`, or -1. */
  function getDefaultIndex(suggestions, prefix) {
    if (!suggestions.length || /^\d+$/.test(prefix)) return -1; // "#1" is a number, not a tag.
    return Math.max(0, suggestions.findIndex(({ tag }) => tag.toLowerCase() === prefix.toLowerCase()));
  }

  /** Replaces a range of `editor` as one step of its undo history, and fires `input`. */
  function replaceRange(editor, start, end, text) {
    editor.focus();
    closeUndoStep(editor, start, end);
    // Only execCommand keeps the undo history; setRangeText is for browsers that lack it.
    if (!document.execCommand("insertText", false, text)) {
      editor.setRangeText(text, start, end, "end");
      editor.dispatchEvent(new InputEvent("input", { bubbles: true, inputType: "insertText", data: text }));
    }
    closeUndoStep(editor, editor.selectionEnd, editor.selectionEnd);
  }

  /** Selects a range. Browsers merge consecutive insertions unless the selection moves between. */
  function closeUndoStep(editor, start, end) {
    editor.setSelectionRange(0, editor.value.length);
    editor.setSelectionRange(start, end);
  }

  class TagcastSuggestions extends HTMLElement {
    static formAssociated = true;
    static observedAttributes = ["for", "user", "model", "at", "k", "min-score", "token", "endpoint", "details"];

    #internals = this.attachInternals();
    #list = createElement("div", "tagcast-list", { id: createId(), role: "listbox" });
    #status = createElement("div", "tagcast-status", { role: "status" });
    #announcement = createElement("div", "tagcast-announcement", { role: "status" });
    #editor = null;
    #editorListeners = null; // An AbortController that removes them.
    #suggestions = [];
    #activeIndex = -1;
    #shownTags = new Set();
    #answeredBody = null; // The body of the request that `#suggestions` answer.
    #isRequesting = false;
    #isInserting = false;
    #debounceTimer = 0;
    #completionStart = null; // The index of the "#" of the hashtag that is being typed.
    #dismissedStart = null; // The same, for a hashtag whose completion Escape has dismissed.
    #addedSpaceEnd = null; // The index after the space that the last insertion added.
    #pendingEnter = null; // The state at an Enter that was pressed before the response arrived.

    constructor() {
      super();
      const list = this.#list;
      list.addEventListener("mousedown", (event) => event.preventDefault()); // Keeps the caret.
      list.addEventListener("click", (event) => {
        const index = [...list.children].indexOf(event.target.closest(".tagcast-option"));
        const isRepeatedClick = event.detail > 1;
        if (index >= 0 && !isRepeatedClick) this.#insertSuggestion(index);
      });
      list.addEventListener("focus", () => this.#setActiveIndex(Math.max(this.#activeIndex, 0)));
      list.addEventListener("blur", () => this.#setActiveIndex(-1));
      list.addEventListener("keydown", (event) => this.#handleListKey(event));
    }

    /** The tags that were offered for the current draft, for the `shown` field of POST /v1/posts. */
    get shown() {
      return [...this.#shownTags];
    }

    /** Starts a new draft. Call it after a script has replaced the text. */
    reset() {
      this.#shownTags.clear();
      this.#internals.setFormValue("[]");
      this.#completionStart = this.#answeredBody = this.#pendingEnter = null;
      this.#scheduleRequest();
    }

    connectedCallback() {
      const root = this.getRootNode();
      if (!root.adoptedStyleSheets.includes(styleSheet)) root.adoptedStyleSheets.push(styleSheet);
      this.#list.ariaLabel = this.getAttribute("label") ?? "Suggested hashtags";
      this.replaceChildren(this.#list, this.#status, this.#announcement);
      if (document.readyState === "loading") { // The text area may come later in the document.
        document.addEventListener("DOMContentLoaded", () => this.#attachEditor(), { once: true });
      } else {
        this.#attachEditor();
      }
    }

    disconnectedCallback() {
      this.#detachEditor();
    }

    attributeChangedCallback(name, oldValue, newValue) {
      if (oldValue === newValue || !this.#list.isConnected) return;
      if (name === "for") this.#attachEditor();
      this.#answeredBody = null;
      this.#scheduleRequest();
    }

    formResetCallback() {
      this.reset();
    }

    #attachEditor() {
      this.#detachEditor();
      if (!this.isConnected) return;
      const id = this.getAttribute("for");
      const editor = id ? this.getRootNode().getElementById(id) : this.previousElementSibling;
      if (typeof editor?.selectionEnd !== "number") {
        this.#showError(`for="${id ?? ""}" does not name a text area.`);
        return;
      }
      this.#editor = editor;
      this.#editorListeners = new AbortController();
      // In the capture phase, so that completion precedes the page's own handler of Enter.
      const options = { signal: this.#editorListeners.signal, capture: true };
      editor.addEventListener("keydown", (event) => this.#handleEditorKey(event), options);
      editor.addEventListener("beforeinput", (event) => this.#handleBeforeInput(event), options);
      editor.addEventListener("input", (event) => this.#handleInput(event), options);
      editor.addEventListener("blur", () => (this.#pendingEnter = null), options);
      for (const type of ["keyup", "click"]) {
        editor.addEventListener(type, () => this.#handleCaretMove(), options);
      }
      editor.setAttribute("aria-autocomplete", "list");
      editor.setAttribute("aria-controls", this.#list.id);
      this.reset();
    }

    #detachEditor() {
      this.#editorListeners?.abort();
      for (const name of ["aria-autocomplete", "aria-controls", "aria-activedescendant"]) {
        this.#editor?.removeAttribute(name);
      }
      this.#editor = this.#pendingEnter = null;
    }

    /** Returns the hashtag that is being typed, or null. Moving the caret to a tag starts none. */
    #getCompletion() {
      const tag = findTagAtCaret(this.#editor);
      return tag?.start === this.#completionStart ? tag : null;
    }

    #handleInput(event) {
      if (this.#isInserting) return;
      const isUndoOrRedo = event.inputType?.startsWith("history");
      const start = findTagAtCaret(this.#editor)?.start ?? null;
      if (start !== this.#dismissedStart) this.#dismissedStart = null;
      this.#completionStart = isUndoOrRedo || start === this.#dismissedStart ? null : start;
      this.#addedSpaceEnd = this.#answeredBody = null;
      this.#setActiveIndex(-1);
      if (this.#editor.value) this.#scheduleRequest();
      else this.reset();
    }

    #handleCaretMove() {
      if (!this.#getCompletion()) {
        this.#completionStart = null;
        this.#setActiveIndex(-1);
      }
      if (this.#createRequestBody() !== this.#answeredBody) this.#scheduleRequest();
    }

    #handleBeforeInput(event) {
      const editor = this.#editor, caret = editor.selectionStart, pending = this.#pendingEnter;
      if (this.#isInserting || event.inputType !== "insertText" || caret !== editor.selectionEnd) return;
      const text = event.data ?? "", isPunctuation = PUNCTUATION_AT_START.test(text);
      if (isPunctuation && caret === this.#addedSpaceEnd && editor.value[caret - 1] === " ") {
        editor.setSelectionRange(caret - 1, caret); // The punctuation replaces the added space.
      } else if (caret === pending?.end && !pending.hasSeparator && !isPunctuation) {
        // Typing continues before the response: it must not extend the hashtag.
        event.preventDefault();
        pending.hasSeparator = true;
        replaceRange(editor, caret, caret, text === " " ? text : ` ${text}`);
      }
    }

    #handleEditorKey(event) {
      const hasModifier = event.shiftKey || event.ctrlKey || event.altKey || event.metaKey;
      const completion = this.#getCompletion();
      if (!completion || hasModifier || event.isComposing) return;
      const isAnswered = this.#createRequestBody() === this.#answeredBody;
      if (event.key === "Enter" && this.#activeIndex >= 0) {
        this.#insertSuggestion(this.#activeIndex);
      } else if (event.key === "Enter" && !isAnswered) {
        this.#completeAfterResponse(completion);
      } else if (event.key === "Escape") {
        this.#dismissedStart = completion.start;
        this.#completionStart = null;
        this.#setActiveIndex(-1);
        this.#scheduleRequest();
      } else if ((event.key === "ArrowDown" || event.key === "ArrowUp") && this.#suggestions.length) {
        this.#moveActiveIndex(event.key === "ArrowDown" ? 1 : -1);
      } else {
        return;
      }
      event.preventDefault();
      event.stopImmediatePropagation();
    }

    #handleListKey(event) {
      const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
      if (step) this.#moveActiveIndex(step);
      else if (event.key === "Enter" || event.key === " ") this.#insertSuggestion(this.#activeIndex);
      else if (event.key === "Escape") this.#editor?.focus();
      else return;
      event.preventDefault();
    }

    #moveActiveIndex(step) {
      const count = this.#suggestions.length;
      const index = this.#activeIndex < 0 ? Math.min(step, 0) : this.#activeIndex + step;
      this.#setActiveIndex((index + count) % count);
    }

    #setActiveIndex(index) {
      const options = [...this.#list.children], activeOption = options[index];
      this.#activeIndex = activeOption ? index : -1;
      for (const option of options) option.ariaSelected = option === activeOption;
      for (const element of [this.#editor, this.#list]) {
        if (activeOption) element?.setAttribute("aria-activedescendant", activeOption.id);
        else element?.removeAttribute("aria-activedescendant");
      }
    }

    /** Completes the hashtag that is being typed, or else appends the tag to the text. */
    #insertSuggestion(index) {
      const suggestion = this.#suggestions[index];
      if (!suggestion || !this.#editor) return;
      const length = this.#editor.value.length;
      const { start, end } = this.#getCompletion() ?? { start: length, end: length };
      this.#insertTag(suggestion.tag, start, end);
    }

    /** Replaces a range with `tag`, separated from its neighbours. Returns whether it fitted. */
    #insertTag(tag, start, end) {
      const editor = this.#editor, before = editor.value.slice(0, start), after = editor.value.slice(end);
      if (editor.readOnly || editor.disabled) return false;
      const leadingSpace = start === end && /\S/.test(before.slice(-1)) ? " " : "";
      const trailingSpace = /^[ ']/.test(after) || PUNCTUATION_AT_START.test(after) ? "" : " ";
      let text = `${leadingSpace}#${tag}${trailingSpace}`;
      const maxTextLength = editor.maxLength < 0 ? Infinity : editor.maxLength - before.length - after.length;
      if (text.length > maxTextLength) text = text.trimEnd();
      if (text.length > maxTextLength) {
        this.#status.textContent = `#${tag} does not fit in ${editor.maxLength} characters.`;
        return false;
      }
      this.#replaceRangeSilently(start, end, text);
      const caret = start + text.length + (after.startsWith(" ") ? 1 : 0);
      editor.setSelectionRange(caret, caret);
      this.#addedSpaceEnd = text.endsWith(" ") ? caret : null;
      this.#completionStart = null;
      this.#renderSuggestions(this.#suggestions.filter((suggestion) => suggestion.tag !== tag));
      this.#setActiveIndex(-1);
      this.#announcement.textContent = `Inserted #${tag}`;
      this.#scheduleRequest();
      this.#dispatch("tagcast-insert", { tag });
      return true;
    }

    /** As `replaceRange`, without treating the resulting events as the author's typing. */
    #replaceRangeSilently(start, end, text) {
      this.#isInserting = true;
      try {
        replaceRange(this.#editor, start, end, text);
      } finally {
        this.#isInserting = false;
      }
    }

    /** Gives an early Enter the effect that it would have had after the response. */
    async #completeAfterResponse({ start, end, prefix }) {
      const editor = this.#editor, textBefore = editor.value.slice(0, end), originalLength = editor.value.length;
      const pending = (this.#pendingEnter = { end, hasSeparator: false });
      const request = this.#fetchSuggestions(this.#createRequestBody());
      this.#completionStart = null;
      const { suggestions } = await request.catch(() => ({ suggestions: [] }));
      if (this.#pendingEnter !== pending) return;
      this.#pendingEnter = null;
      const hasTyped = editor.value.length !== originalLength;
      const isTagExtended = hasTyped && TAG_CHARACTER_AT_START.test(editor.value.slice(end));
      if (!editor.value.startsWith(textBefore) || isTagExtended) return;

      const { selectionStart, selectionEnd, value: { length } } = editor;
      const tag = suggestions[getDefaultIndex(suggestions, prefix)]?.tag;
      if (tag) this.#recordShownTags([tag]);
      if (!tag || !this.#insertTag(tag, start, end)) {
        const separatorLength = pending.hasSeparator && editor.value[end] === " " ? 1 : 0;
        if (editor.type === "textarea") this.#replaceRangeSilently(end, end + separatorLength, "\n");
        this.#scheduleRequest();
      }
      if (selectionEnd !== end) { // The author has moved on: return the caret to them.
        const shift = (index) => (index < end ? index : index + editor.value.length - length);
        editor.setSelectionRange(shift(selectionStart), shift(selectionEnd));
        this.#completionStart = hasTyped ? findTagAtCaret(editor)?.start ?? null : null;
      }
    }

    #createRequestBody() {
      const { value } = this.#editor, completion = this.#getCompletion();
      const text = completion ? value.slice(0, completion.start) + value.slice(completion.end) : value;
      const getOption = (name) => this.getAttribute(name)?.trim() || undefined;
      return JSON.stringify({
        text: text.replace(/\p{Surrogate}/gu, "\ufffd"),
        prefix: completion?.prefix,
        user: getOption("user"),
        model: getOption("model"),
        at: getOption("at"),
        k: getOption("k"),
        min_score: getOption("min-score"),
      });
    }

    #scheduleRequest() {
      this.#list.ariaBusy = true;
      this.#debounceTimer ||= setTimeout(() => {
        this.#debounceTimer = 0;
        this.#updateSuggestions();
      }, DEBOUNCE_MS);
    }

    /** Keeps one request in flight at most, so that responses cannot arrive out of order. */
    async #updateSuggestions() {
      if (this.#isRequesting || !this.#editor) return;
      const body = this.#createRequestBody(), attributes = this.#serializeAttributes();
      this.#isRequesting = true;
      const [response, error] = await this.#fetchSuggestions(body).then((value) => [value], (reason) => [null, reason]);
      this.#isRequesting = false;
      if (!this.#editor) return;
      if (body !== this.#createRequestBody() || attributes !== this.#serializeAttributes()) {
        this.#scheduleRequest(); // The response is stale, and may offer a tag that is now in the text.
        return;
      }
      this.#answeredBody = body;
      this.#list.ariaBusy = false;
      if (response) this.#showResponse(response);
      else this.#showError(error.message);
    }

    #serializeAttributes() {
      return TagcastSuggestions.observedAttributes.map((name) => this.getAttribute(name)).join();
    }

    /** Returns the parsed response, or throws an error with the server's explanation. */
    async #fetchSuggestions(body) {
      const headers = { "Content-Type": "application/json" }, token = this.getAttribute("token");
      if (token) headers.Authorization = `Bearer ${token}`;
      const options = { method: "POST", headers, body, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) };
      const response = await fetch(this.getAttribute("endpoint") ?? DEFAULT_ENDPOINT, options).catch(() => {
        throw new Error("Hashtag suggestions are unavailable.");
      });
      if (response.ok) return response.json();
      const { detail } = await response.json().catch(() => ({}));
      throw new Error(`No hashtag suggestions: ${detail ?? `HTTP status ${response.status}`}.`);
    }

    #showResponse(response) {
      const weakBelow = response.weak_below ?? -Infinity;
      const suggestions = response.suggestions.map((item) => ({ ...item, weak: item.score < weakBelow }));
      const activeTag = this.#suggestions[this.#activeIndex]?.tag, completion = this.#getCompletion();
      this.#renderSuggestions(suggestions);
      let index = suggestions.findIndex(({ tag }) => tag === activeTag);
      if (index < 0 && completion) index = getDefaultIndex(suggestions, completion.prefix);
      if (index < 0 && this.#list.matches(":focus")) index = 0;
      this.#setActiveIndex(index);
      this.#status.textContent = suggestions.length ? "" : "No known tag fits.";
      this.#recordShownTags(suggestions.map(({ tag }) => tag));
      this.#dispatch("tagcast-suggestions", { ...response, suggestions, shown: this.shown });
    }

    #showError(message) {
      this.#renderSuggestions([]);
      this.#setActiveIndex(-1);
      this.#status.textContent = message;
      this.#dispatch("tagcast-error", { message });
    }

    #renderSuggestions(suggestions) {
      const hasDetails = this.hasAttribute("details");
      this.#suggestions = suggestions;
      this.#list.tabIndex = suggestions.length ? 0 : -1;
      this.#list.replaceChildren(...suggestions.map(({ tag, score, reason, weak }) => {
        // A new id for each option makes screen readers announce it when it becomes active.
        const option = createElement("div", "tagcast-option", { id: createId(), role: "option" });
        option.append(createElement("bdi", "tagcast-tag", { textContent: `#${tag}` }));
        const appendNote = (className, textContent) => option.append(" ", createElement("span", className, { textContent }));
        option.classList.toggle("tagcast-weak", weak);
        if (weak) appendNote("tagcast-weak-label", "weak");
        if (hasDetails) {
          appendNote("tagcast-score", score.toFixed(2));
          appendNote("tagcast-reason", reason);
        } else {
          option.title = reason;
        }
        return option;
      }));
    }

    #recordShownTags(tags) {
      const earlierTags = this.shown.filter((tag) => !tags.includes(tag));
      this.#shownTags = new Set([...earlierTags, ...tags].slice(-MAX_SHOWN_TAGS));
      this.#internals.setFormValue(JSON.stringify(this.shown));
    }

    #dispatch(type, detail) {
      this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, composed: true }));
    }
  }

  customElements.define(ELEMENT_NAME, TagcastSuggestions);
})();
