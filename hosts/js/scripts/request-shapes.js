// The source of src/gen/requests.ts: what each request can hold, which ts-proto's stubs do not say at run time.

/**
 * @typedef {{ name: string, jsonName: string, typeName?: string, oneofIndex?: number }} Field
 * @typedef {{ name: string, field?: Field[], nestedType?: Message[], options?: { mapEntry?: boolean } }} Message
 * @typedef {{ name: string, number: number, options?: Record<string, string> }} EnumValue
 * @typedef {{ name: string, value: EnumValue[] }} Enum
 * @typedef {{ name: string, method: { name: string, inputType: string }[] }} Service
 * @typedef {{ package: string, messageType?: Message[], enumType?: Enum[], service?: Service[] }} File
 */

const PACKAGE = "toolnexus_sidecar.v1";

/** @param {string} typeName */
const shortName = (typeName) => typeName.replace(`.${PACKAGE}.`, "");

/** @param {Message[]} messages @returns {[string, Message][]} */
function withNested(messages, prefix = "") {
  return messages.flatMap((message) => [
    [prefix + message.name, message],
    ...withNested(message.nestedType ?? [], `${prefix}${message.name}.`),
  ]);
}

/** @param {Record<string, unknown>} table */
function literal(table) {
  const lines = Object.entries(table).map(([key, value]) => `  "${key}": ${JSON.stringify(value)},\n`);
  return `{\n${lines.join("")}}`;
}

/** @param {File[]} allFiles */
export function requestShapes(allFiles) {
  const files = allFiles.filter((file) => file.package === PACKAGE);
  const messages = new Map(withNested(files.flatMap((file) => file.messageType ?? [])));
  const enums = files.flatMap((file) => file.enumType ?? []);
  const requestTypes = Object.fromEntries(
    files
      .flatMap((file) => file.service ?? [])
      // The carrier's messages are not a user's requests, and a sidecar that lacks it is found by trying.
      .filter(({ name }) => name !== "CarrierService")
      .flatMap(({ name, method }) =>
        method.map((rpc) => [`/${PACKAGE}.${name}/${rpc.name}`, shortName(rpc.inputType)]),
      ),
  );
  const reachable = new Set(Object.values(requestTypes));

  /** @param {Field} field */
  function shapeOf({ jsonName, typeName = "", oneofIndex }) {
    const target = messages.get(shortName(typeName));
    const isMap = target?.options?.mapEntry;
    const type = shortName((isMap ? target.field?.[1]?.typeName : typeName) ?? "") || undefined;
    if (type) reachable.add(type);
    return { name: jsonName, type, isMap, hasPresence: oneofIndex !== undefined || undefined };
  }

  /** @type {Record<string, unknown>} */
  const fields = {};
  // The loop also visits the types that shapeOf adds.
  for (const type of reachable) {
    const message = messages.get(type);
    if (message) fields[type] = (message.field ?? []).map(shapeOf);
  }
  const values = enums
    .filter(({ name }) => reachable.has(name))
    .map(({ name, value }) => [name, value.map((each) => each.name)]);

  return `
export interface FieldShape {
  name: string;
  /** The message or enum that the field, its items or its map's values hold. */
  type?: string;
  isMap?: true;
  /** The field is optional or in a oneof, so that it is set even by a default value. */
  hasPresence?: true;
}

/** By the path of the RPC. */
export const REQUEST_TYPES: Record<string, string> = ${literal(requestTypes)};

export const MESSAGE_FIELDS: Record<string, FieldShape[]> = ${literal(fields)};

/** The first value of each is its default. */
export const ENUM_VALUES: Record<string, string[]> = ${literal(Object.fromEntries(values))};
`;
}
