// A host process for a test to kill. It serves the tool that its second argument names, and prints each invocation's id.
import { connect, tool } from "toolnexus-sidecar";

const [address, name = ""] = process.argv.slice(2);
const sidecar = await connect({ address });
await sidecar.serveTools([tool({ name, run: (_, { id }) => new Promise(() => console.log(id)) })]);
console.log("serving");
