import json


def write_rows(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def read_rows(path):
    return sorted(map(json.loads, path.read_bytes().splitlines()), key=lambda row: row["row"])


def question(number, answer="B", difficulty="easy", length="short", context="A short text."):
    choices = {f"choice_{letter}": f"Option {letter.lower()}" for letter in "ABCD"}
    fields = {"_id": f"q{number}", "difficulty": difficulty, "length": length, "question": f"Question {number}?"}
    return fields | choices | {"answer": answer, "context": context}
