// An optimize request as a shell command and as a Python program. Neither ever holds the key.

// Legal in JSON, but they hide or reorder the text around them.
const INVISIBLE = /[\u007f-\u009f\u200b-\u200f\u2028-\u202e\u2066-\u2069]/g;
const PYTHON_WORDS = new Map([
  [true, "True"],
  [false, "False"],
  [null, "None"],
]);
const JSON_WORDS = new Map();

export function curlSnippet({ serviceUrl, hasKey, graphName, inputsName, options }) {
  const hasOptions = Object.keys(options).length > 0;
  return [
    `curl -sS ${shellWord(`${serviceUrl}/v1/optimize`)}`,
    hasKey && '-H "Authorization: Bearer $LOWTIDE_API_KEY"',
    "-H 'Prefer: wait=3600'",
    fileField("graph", graphName),
    inputsName && fileField("inputs", inputsName),
    // -F would read meaning into a semicolon or a quote.
    hasOptions && `--form-string ${shellWord(`options=${literal(options, JSON_WORDS)}`)}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

export function pythonSnippet({ serviceUrl, hasKey, graphName, inputsName, options }) {
  const keywords = Object.entries({ ...(inputsName && { inputs: inputsName }), ...options });
  const values = [python(graphName), python("out"), ...keywords.map(keywordArgument)];
  return [
    "from lowtide.client import Client",
    "",
    `with Client(${python(serviceUrl)}) as client:${hasKey ? "  # Reads LOWTIDE_API_KEY." : ""}`,
    "    job = client.optimize(",
    ...values.map((value) => `        ${value},`),
    "    )",
    "print(job.result)",
  ].join("\n");
}

export function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** curl has quotes of its own inside the shell's, and takes `-` for its standard input. */
function fileField(field, name) {
  const path = name === "-" ? "./-" : name;
  const quoted = /^[\w./-]+$/.test(path) ? path : `"${path.replace(/["\\]/g, "\\$&")}"`;
  return `-F ${shellWord(`${field}=@${quoted}`)}`;
}

function keywordArgument([name, value]) {
  return /^[a-z_]+$/.test(name) ? `${name}=${python(value)}` : `**${python({ [name]: value })}`;
}

function python(value) {
  return literal(value, PYTHON_WORDS);
}

/** JSON and Python write values alike, but for three words. */
function literal(value, words) {
  const inner = (item) => literal(item, words);
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  if (typeof value === "object" && value !== null) {
    return `{${Object.entries(value)
      .map((pair) => pair.map(inner).join(": "))
      .join(", ")}}`;
  }
  return words.get(value) ?? JSON.stringify(value).replace(INVISIBLE, escaped);
}

function escaped(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
