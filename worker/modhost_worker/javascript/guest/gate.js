// Imported last by a mod's entry module, to hold back its body once its imports have run.
import { gateOpened } from "./loading.js";

await gateOpened;
