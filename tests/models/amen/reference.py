"""The paper's equations for one author, one post and one cell index a time, in plain NumPy.

Single-letter names are the paper's symbols.
"""

import numpy as np

from tagcast.models.amen.inputs import CHARACTER_BUCKET_COUNT
from tagcast.text.hashtags import normalize_tag
from tagcast.text.tokenizer import hash_strings, segment_tag, tokenize


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


class ReferenceAuthor:
    def __init__(self, name, settings, tensors):
        self.name, self.settings, self.weights = name, settings, tensors
        self.cells, self.write_weights, self.write_count = [], None, 0

    def apply_linear(self, name, x):
        return self.weights[f"{name}.weight"] @ x + self.weights.get(f"{name}.bias", 0)

    def apply_perceptron(self, name, activation, x):
        return np.tanh(
            self.apply_linear(f"{name}.second", activation(self.apply_linear(f"{name}.first", x)))
        )

    def get_embedding(self, table, key):
        keys = self.weights[f"keys.{table.split('.')[-1]}"].tolist()
        return self.weights[table][keys.index(key) + 1 if key in keys else 0].astype(float)

    def encode_content(self, text):
        words = [
            self.get_embedding("content.words", key) for key in tokenize([text]).keys.tolist()
        ]  # Eq. 1
        padding, x = np.zeros(self.settings.word_width), []
        for index, size in enumerate(self.settings.ngrams):
            padded = words + [padding] * size
            s = [
                np.tanh(
                    self.apply_linear(
                        f"content.filters.{index}", np.concatenate(padded[i : i + size])
                    )
                )
                for i in range(max(len(words), 1))
            ]  # Eq. 2-3
            x.append(np.max(s, axis=0))  # Eq. 4
        return np.concatenate(x)

    def encode_tag(self, tag):
        w, h = self.weights, np.zeros(self.settings.spelling_width)
        for character in normalize_tag(tag):
            c = w["tag.characters.weight"][ord(character) % CHARACTER_BUCKET_COUNT]
            bias = w["tag.step.bias_ih"] + w["tag.step.bias_hh"]
            h = np.tanh(w["tag.step.weight_hh"] @ h + w["tag.step.weight_ih"] @ c + bias)  # Eq. 5
        if "tag.widen.weight" in w:
            h = self.apply_linear("tag.widen", h)
        if self.settings.tag_embeddings:
            h = h + self.get_embedding("tag.tags", int(hash_strings([normalize_tag(tag)])[0]))
        return h

    def compute_similarity(self, x, y):
        norm = np.linalg.norm
        scales = {"squared_norm": x @ x, "norm": norm(x), "cosine": norm(x) * norm(y)}
        return x @ y / scales[self.settings.similarity]

    def compute_gate(self, name, u):
        z = np.sort(u)
        s = self.weights[f"{name}.shared"] + self.get_embedding(
            f"{name}.authors", int(hash_strings([self.name])[0])
        )
        return sigmoid(s @ np.concatenate([z, (z - z.mean()) ** 2]))

    def observe(self, text, tags):
        x, hs = self.encode_content(text), [self.encode_tag(tag) for tag in tags]
        if self.settings.written_tags == "words":
            words = [word for tag in tags for word in (tag, *segment_tag(tag))]
            self.write(self.encode_content(" ".join([text, *words])))
        elif self.settings.written_tags == "none":
            self.write(x)
        else:
            for h in hs if self.settings.write_each_tag else [np.mean(hs, axis=0)]:
                self.write(np.concatenate([x, h]))

    def write(self, post):
        size = self.settings.cells
        e = sigmoid(self.apply_linear("writer.erase", post))  # Eq. 11
        a = np.tanh(self.apply_linear("writer.add", post))
        if self.write_count < size or self.settings.memory == "latest":
            index = self.write_count % size
            self.cells[index : index + 1], self.write_weights = [a], np.eye(size)[index]
        else:
            a = a * e if self.settings.bounded_cells else a
            v = self.apply_perceptron("writer.key", sigmoid, post)  # Eq. 6
            u = np.array([self.compute_similarity(v, cell) for cell in self.cells])  # Eq. 7
            combined = np.concatenate([self.write_weights, softmax(u)])  # Eq. 8
            self.write_weights = softmax(self.apply_linear("writer.address", combined))  # Eq. 9
            g = self.compute_gate("writer.gate", u) if self.settings.write_gate else 1  # Eq. 10
            for i, weight in enumerate(self.write_weights):
                self.cells[i] = self.cells[i] * (1 - g * weight * e) + g * weight * a  # Eq. 12
        self.write_count += 1

    def read(self, x):
        """Return ω, the gate value, and r."""
        if not self.cells:
            return [], None, np.zeros(self.settings.cell_width)
        query = self.apply_perceptron("reader.query", relu, x)  # Eq. 13
        u = np.array(
            [
                self.compute_similarity(query, self.apply_perceptron("reader.key", relu, c))
                for c in self.cells
            ]
        )  # Eq. 14
        weights = softmax(u)  # Eq. 15
        padded = np.pad(u, (0, self.settings.cells - len(u)))
        g = (
            self.compute_gate("reader.gate", padded) if self.settings.out_of_memory_gate else 1
        )  # Eq. 16
        return (
            weights,
            g,
            g * sum(c * w for c, w in zip(self.cells, weights, strict=True)),
        )  # Eq. 17

    def compute_logits(self, text, tags):
        x = self.encode_content(text)
        combined = self.apply_linear("from_content", x) + self.apply_linear(
            "from_memory", self.read(x)[2]
        )
        return np.array([combined @ self.encode_tag(tag) for tag in tags])  # Eq. 18
